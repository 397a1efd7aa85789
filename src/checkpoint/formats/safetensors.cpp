#include "checkpoint/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "base/printable.h"
#include "checkpoint/config.h"

namespace unspool {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are used in place, and are little-endian");

struct SafetensorsType {
  std::string_view name;
  std::int64_t bytes = 0;
  std::optional<DType> weight_type;
};

constexpr auto kElementTypes = std::to_array<SafetensorsType>({{"F32", 4, DType::kF32},
                                                               {"F16", 2, DType::kF16},
                                                               {"BF16", 2, DType::kBF16},
                                                               {"F64", 8, DType::kF32},
                                                               {"F8_E4M3", 1},
                                                               {"F8_E5M2", 1},
                                                               {"F8_E8M0", 1},
                                                               {"BOOL", 1},
                                                               {"I8", 1},
                                                               {"U8", 1},
                                                               {"I16", 2},
                                                               {"U16", 2},
                                                               {"I32", 4},
                                                               {"U32", 4},
                                                               {"I64", 8},
                                                               {"U64", 8}});

/// Where a tensor lies, counted from the end of the header.
struct Extent {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::string_view name;

  auto operator<=>(const Extent&) const = default;
};

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

std::string_view header_of(std::string_view text, const std::string& origin) {
  if (text.size() < kLengthBytes) refuse("{} is truncated: it has only {} bytes", origin, text.size());
  std::uint64_t length = 0;
  std::memcpy(&length, text.data(), kLengthBytes);
  if (length > text.size() - kLengthBytes) {
    refuse("{} is truncated or not a safetensors file: it has {} bytes, but announces a header of {}", origin,
           text.size(), length);
  }
  return text.substr(kLengthBytes, length);
}

void check_size(const Config& entry, const StoredTensor& tensor, const Extent& extent) {
  std::int64_t bytes = tensor.type.bytes;
  for (const std::int64_t side : tensor.shape) {
    if (__builtin_mul_overflow(bytes, side, &bytes)) entry.reject("shape", "no tensor can be that large");
  }
  if (bytes != extent.end - extent.begin) {
    entry.reject("shape", fmt::format("that takes {} bytes in {}, and its data_offsets span {}", bytes,
                                      tensor.type.name, extent.end - extent.begin));
  }
}

void check_coverage(std::vector<Extent> extents, std::size_t data_start, std::size_t actual,
                    const std::string& origin) {
  std::ranges::sort(extents);
  Extent previous;
  for (const Extent& extent : extents) {
    if (extent.begin < previous.end)
      refuse("{}: tensors {} and {} overlap", origin, printable(previous.name), printable(extent.name));
    if (extent.begin > previous.end) {
      refuse("{}: {} bytes before tensor {} belong to no tensor", origin, extent.begin - previous.end,
             printable(extent.name));
    }
    previous = extent;
  }
  const std::size_t expected = data_start + previous.end;
  if (actual != expected) {
    refuse("{} is {}: it has {} bytes, but its header describes {}", origin,
           actual < expected ? "truncated" : "too long", actual, expected);
  }
}

}  // namespace

TensorTable read_safetensors(std::string_view file, const std::string& origin) {
  const std::string_view header_text = header_of(file, origin);
  const Config header = Config::parse(header_text, origin);
  const std::size_t data_start = kLengthBytes + header_text.size();

  TensorTable tensors;
  std::vector<Extent> extents;
  const std::vector<std::string> names = header.keys();
  for (const std::string& name : names) {
    if (name == "__metadata__") continue;
    const Config entry = header.section(name);
    const std::vector<std::int64_t> offsets = entry.counts("data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) entry.reject("data_offsets", "it must be a start and an end");
    extents.push_back({offsets[0], offsets[1], name});

    // Where the file is too short for the region, check_coverage() refuses it.
    const std::size_t start = std::min<std::size_t>(data_start + offsets[0], file.size());
    StoredTensor tensor{.storage = FileRegion::in_place(file.substr(start, offsets[1] - offsets[0])),
                        .type = {.name = printable(entry.text("dtype"))},
                        .shape = entry.counts("shape")};
    const auto* type = std::ranges::find(kElementTypes, tensor.type.name, &SafetensorsType::name);
    if (type != kElementTypes.end()) {
      tensor.type.bytes = type->bytes;
      tensor.type.weight_type = type->weight_type;
      check_size(entry, tensor, extents.back());
    }
    tensors.emplace(name, std::move(tensor));
  }
  check_coverage(std::move(extents), data_start, file.size(), origin);
  return tensors;
}

}  // namespace unspool
