// Opens a file and its other parts. gguf_keys.cpp reads the values.

#include "checkpoint/gguf/gguf_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/lower_case.h"
#include "base/printable.h"
#include "checkpoint/gguf/gguf_types.h"

namespace unspool {
namespace {

// Each is over ten times what any published model needs.
constexpr std::uint64_t kMaxGgufKeys = 1 << 16;
constexpr std::uint64_t kMaxGgufTensors = 1 << 18;
constexpr std::uint64_t kMaxGgufArray = 1 << 23;
/// The names of parts have five digits.
constexpr std::int64_t kMaxGgufParts = 99'999;
constexpr std::uint32_t kMaxGgufRank = 4;
/// Of the length of a row and of the number of rows, as in a Weight.
constexpr std::uint64_t kMaxGgufSide = std::numeric_limits<std::int32_t>::max();

/// Reads the header from start to end. Its errors do not name the file.
class GgufCursor {
 public:
  explicit GgufCursor(std::string_view file) : file_(file) {}

  std::size_t offset() const { return offset_; }
  bool ran_out() const { return ran_out_; }

  std::string_view take(std::uint64_t count, std::string_view what) {
    ran_out_ = count > file_.size() - offset_;
    const std::string_view bytes = file_.slice(offset_, count, what).text();
    offset_ += count;
    return bytes;
  }

  template <class T>
  T read(std::string_view what) {
    return Bytes(take(sizeof(T), what)).read<T>(0, what);
  }

  std::string_view string(std::string_view what) { return take(read<std::uint64_t>(what), what); }

  std::uint64_t count(std::uint64_t limit, std::string_view what) {
    const auto value = read<std::uint64_t>(what);
    if (value > limit) refuse("{} is {}, and the limit is {}", what, value, limit);
    return value;
  }

  void check_signature() {
    if (file_.text().starts_with("version https://git-lfs")) {
      refuse("this is a Git LFS pointer, not the weights: run 'git lfs pull' in its folder");
    }
    if (file_.size() == 0) refuse("the file is empty");
    if (!file_.text().starts_with("GGUF")) refuse("this is not a GGUF file, nor a model's folder");
    offset_ = 4;
    const auto version = read<std::uint32_t>("the version");
    if (version != 0 && version % (1 << 24) == 0) {
      refuse("the file is big-endian: use a little-endian one, or convert it with gguf-convert-endian");
    }
    if (version != 2 && version != 3) refuse("GGUF version {} is not supported, only 2 and 3", version);
  }

  GgufValue value(std::string_view key) {
    using Type = GgufValue::Type;
    const std::string what = "the value of " + printable(key);
    GgufValue value{read<Type>(what)};
    if (value.type == Type::kArray) {
      value.type = read<Type>(what);
      value.is_array = true;
      value.count = count(kMaxGgufArray, "the length of " + printable(key));
    }
    if (value.type == Type::kArray) refuse("{} is an array of arrays, which is not supported", what);
    if (value.type > Type::kF64) refuse("{} has the unknown type {}", what, static_cast<std::uint32_t>(value.type));
    const std::size_t first = offset_;
    if (value.type == Type::kString) {
      for (std::uint64_t i = 0; i < value.count; ++i) string(what);
    } else {
      take(value.count * value.element_bytes(), what);
    }
    value.bytes = file_.text().substr(first, offset_ - first);
    return value;
  }

 private:
  Bytes file_;
  std::size_t offset_ = 0;
  bool ran_out_ = false;
};

/// A tensor as the header lists it.
struct GgufListing {
  std::string_view name;
  GgufTensor tensor;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

GgufListing read_gguf_listing(GgufCursor& cursor) {
  GgufListing listing{cursor.string("a tensor's name")};
  const std::string what = "tensor " + printable(listing.name);
  const auto rank = cursor.read<std::uint32_t>(what);
  if (rank > kMaxGgufRank) refuse("{} has {} dimensions, and the limit is {}", what, rank, kMaxGgufRank);
  std::vector<std::int64_t>& shape = listing.tensor.shape;
  shape.assign(std::max(rank, 1U), 1);
  std::uint64_t rows = 1;
  for (std::uint32_t i = 0; i < rank; ++i) {
    const std::uint64_t side = cursor.count(kMaxGgufSide, "a size of " + what);
    if (side == 0) refuse("{} is empty", what);
    if (i > 0) rows *= side;
    if (rows > kMaxGgufSide) refuse("{} has over {} rows", what, kMaxGgufSide);
    shape[rank - 1 - i] = static_cast<std::int64_t>(side);
  }
  const GgufType& type = gguf_type_of(cursor.read<std::uint32_t>(what), what);
  if (shape.back() % type.block_columns != 0) {
    refuse("{} has rows of {} values, but {} needs a multiple of {}", what, shape.back(), type.name,
           type.block_columns);
  }
  listing.tensor.type = &type;
  listing.bytes = rows * type.row_bytes(shape.back());
  listing.offset = cursor.read<std::uint64_t>(what);
  return listing;
}

/// Tensors that shared their bytes would let a small file ask for any amount of memory.
void place_gguf_tensors(std::vector<GgufListing>& listings, const std::shared_ptr<const MappedFile>& file,
                        std::uint64_t header_bytes, std::uint64_t alignment) {
  const std::span<const std::byte> bytes = file->bytes();
  const auto data = bytes.subspan(std::min<std::uint64_t>(round_up(header_bytes, alignment), bytes.size()));
  std::ranges::stable_sort(listings, {}, &GgufListing::offset);
  const GgufListing* last = nullptr;
  for (GgufListing& listing : listings) {
    const std::string name = printable(listing.name);
    if (listing.offset % alignment != 0) refuse("tensor {} does not start at a multiple of {} bytes", name, alignment);
    if (last != nullptr && listing.offset < last->offset + last->bytes) {
      refuse("tensors {} and {} overlap", printable(last->name), name);
    }
    if (listing.offset > data.size() || listing.bytes > data.size() - listing.offset) {
      refuse("truncated or damaged: tensor {} runs past the end of the file, which has {} bytes", name, bytes.size());
    }
    listing.tensor.data = {file, data.subspan(listing.offset, listing.bytes)};
    last = &listing;
  }
}

std::string gguf_part_ending(std::int64_t index, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

}  // namespace

bool is_gguf_path(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  return !is_directory(status) && (is_regular_file(status) || path.extension() == ".gguf");
}

GgufFile::GgufFile(const std::filesystem::path& path) : GgufFile(read_part(path)) {
  if (integer("split.count").value_or(0) > 1) join_parts(path);
}

std::optional<GgufFile> GgufFile::read_head(const std::filesystem::path& path) {
  GgufFile head = read_part(path, true);
  return head.files_.empty() ? std::nullopt : std::optional(std::move(head));
}

GgufFile GgufFile::read_part(const std::filesystem::path& path, bool is_head) {
  GgufFile part;
  part.origin_ = path.string();
  const auto file = std::make_shared<const MappedFile>(path);
  part.files_ = {file};
  GgufCursor cursor(file->text());
  const auto naming_the_file = [&](const auto& read) {
    try {
      read();
    } catch (const InputError& error) {
      if (!is_head || !cursor.ran_out()) refuse("{}: {}", part.origin_, error.what());
    }
  };

  std::vector<GgufListing> listings;
  naming_the_file([&] {
    cursor.check_signature();
    const std::uint64_t tensors = cursor.count(kMaxGgufTensors, "the number of tensors");
    const std::uint64_t keys = cursor.count(kMaxGgufKeys, "the number of keys");
    for (std::uint64_t i = 0; i < keys; ++i) {
      const std::string_view key = cursor.string("a key");
      if (!part.values_.emplace(key, cursor.value(key)).second) refuse("the key {} occurs twice", printable(key));
    }
    while (listings.size() < tensors) listings.push_back(read_gguf_listing(cursor));
  });
  if (cursor.ran_out()) return {};
  if (is_head) return part;

  const std::int64_t alignment = part.integer("general.alignment").value_or(32);
  if (alignment < 1 || alignment > (std::int64_t{1} << 31) ||
      !std::has_single_bit(static_cast<std::uint64_t>(alignment))) {
    part.reject("general.alignment", "it must be a power of two, of 32 bits");
  }
  naming_the_file([&] {
    place_gguf_tensors(listings, file, cursor.offset(), alignment);
    for (GgufListing& listing : listings) {
      if (!part.tensors_.emplace(listing.name, std::move(listing.tensor)).second) {
        refuse("tensor {} occurs twice", printable(listing.name));
      }
    }
  });
  return part;
}

void GgufFile::join_parts(const std::filesystem::path& path) {
  const std::int64_t count = integer("split.count").value_or(0);
  if (count > kMaxGgufParts) reject("split.count", fmt::format("the limit is {}", kMaxGgufParts));
  const std::int64_t own = integer("split.no").value_or(-1);
  if (own < 0 || own >= count) reject("split.no", fmt::format("it must be from 0 to {}", count - 1));
  const std::int64_t total = integer("split.tensors.count").value_or(-1);
  if (total < 0) reject("split.tensors.count", "a part must say how many tensors there are in all");

  std::string stem = path.string();
  const std::string ending = gguf_part_ending(own, count);
  if (!lower_case(stem).ends_with(ending)) {
    refuse("{} is part {} of {}, so its name must end in {} for the others to be found", origin_, own + 1, count,
           ending);
  }
  const std::string own_ending = stem.substr(stem.size() - ending.size());
  stem.resize(stem.size() - ending.size());

  for (std::int64_t index = 0; index < count; ++index) {
    const std::string name = stem + fmt::format("-{:05}", index + 1) + own_ending.substr(6);
    if (std::error_code ignored; !std::filesystem::exists(name, ignored)) {
      refuse("{} is missing: it is part {} of the {} that {} belongs to", name, index + 1, count,
             path.filename().string());
    }
    GgufFile part = read_part(name);
    const std::array<std::pair<std::string_view, std::int64_t>, 3> expected{
        {{"split.no", index}, {"split.count", count}, {"split.tensors.count", total}}};
    for (const auto& [key, value] : expected) {
      if (part.integer(key) != value) {
        part.reject(key, fmt::format("it must be {} to go with {}", value, path.filename().string()));
      }
    }
    if (index == 0) {
      *this = std::move(part);
      continue;
    }
    files_.push_back(part.files_.front());
    tensors_.merge(part.tensors_);
    if (!part.tensors_.empty()) {
      refuse("{}: tensor {} is in an earlier part too", name, printable(part.tensors_.begin()->first));
    }
  }
  if (std::ssize(tensors_) != total) reject("split.tensors.count", fmt::format("the parts hold {}", tensors_.size()));
}

}  // namespace unspool
