#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "checkpoint/config.h"

namespace unspool {
namespace {

static_assert(std::endian::native == std::endian::little, "weights are used in place, and are little-endian");

struct ElementType {
  std::string_view name;
  std::int64_t bytes = 0;
  std::optional<DType> weight_type;
};

constexpr auto kElementTypes = std::to_array<ElementType>({{"F32", 4, DType::kF32},
                                                           {"F16", 2, DType::kF16},
                                                           {"BF16", 2, DType::kBF16},
                                                           {"F64", 8},
                                                           {"F8_E4M3", 1},
                                                           {"F8_E5M2", 1},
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

std::string_view header_of(const MappedFile& file) {
  const std::string origin = file.path().string();
  const std::string_view text = file.text();
  if (text.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights: run 'git lfs pull' in its folder", origin);
  }
  if (text.size() < kLengthBytes) refuse("{} is truncated: it has only {} bytes", origin, text.size());
  std::uint64_t length = 0;
  std::memcpy(&length, text.data(), kLengthBytes);
  if (length > text.size() - kLengthBytes) {
    refuse("{} is truncated or not a safetensors file: it has {} bytes, but announces a header of {}", origin,
           text.size(), length);
  }
  return text.substr(kLengthBytes, length);
}

void check_size(const Config& entry, const StoredTensor& tensor, std::int64_t element_bytes, const Extent& extent) {
  std::int64_t bytes = element_bytes;
  for (const std::int64_t side : tensor.shape) {
    if (__builtin_mul_overflow(bytes, side, &bytes)) entry.reject("shape", "no tensor can be that large");
  }
  if (bytes != extent.end - extent.begin) {
    entry.reject("shape", fmt::format("that takes {} bytes in {}, and its data_offsets span {}", bytes,
                                      tensor.type_name, extent.end - extent.begin));
  }
}

void check_coverage(std::vector<Extent> extents, const MappedFile& file, std::size_t data_start) {
  const std::string origin = file.path().string();
  std::ranges::sort(extents);
  Extent previous;
  for (const Extent& extent : extents) {
    if (extent.begin < previous.end) refuse("{}: tensors {} and {} overlap", origin, previous.name, extent.name);
    if (extent.begin > previous.end) {
      refuse("{}: {} bytes before tensor {} belong to no tensor", origin, extent.begin - previous.end, extent.name);
    }
    previous = extent;
  }
  const std::size_t expected = data_start + previous.end;
  const std::size_t actual = file.bytes().size();
  if (actual != expected) {
    refuse("{} is {}: it has {} bytes, but its header describes {}", origin,
           actual < expected ? "truncated" : "too long", actual, expected);
  }
}

}  // namespace

TensorTable read_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view header_text = header_of(*file);
  const Config header = Config::parse(header_text, path.string());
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

    StoredTensor tensor{file, data_start + offsets[0], entry.counts("shape"), {}, entry.text("dtype")};
    const auto* type = std::ranges::find(kElementTypes, tensor.type_name, &ElementType::name);
    if (type != kElementTypes.end()) {
      check_size(entry, tensor, type->bytes, extents.back());
      tensor.type = type->weight_type;
    }
    tensors.emplace(name, std::move(tensor));
  }
  check_coverage(std::move(extents), *file, data_start);
  return tensors;
}

}  // namespace unspool
