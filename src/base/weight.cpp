#include "base/weight.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "base/fail.h"

namespace unspool {
namespace {

/// The bytes of a file that a storage reads.
struct FilePart {
  std::shared_ptr<const MappedFile> file;
  std::span<const std::byte> bytes;
};

/// Where rows come from: a file, memory, or a random generator.
struct Storage {
  DType type = DType::kF32;
  const std::byte* data = nullptr;
  /// For transposed data, the distance in numbers from one column of the view to the next. Otherwise 0.
  std::int64_t column_stride = 0;
  /// Set for MXFP4. It gives a block by its index in the whole matrix.
  std::function<Mxfp4Block(std::int64_t)> block_at;
  FilePart part;
  /// MXFP4's exponents lie apart from its codes.
  FilePart exponents;
  std::shared_ptr<const std::vector<std::byte>> memory;
  std::optional<RandomFill> random;
};

/// One row of a view.
struct RowSource {
  std::uint32_t row = 0;
  std::uint32_t storage = 0;
};

/// A row to be read, and where it goes.
struct RowCopy {
  std::int64_t row = 0;
  std::byte* to = nullptr;
};

struct RowFormat {
  std::int64_t columns = 0;
  DType type = DType::kF32;
};

constexpr std::int64_t kMaxSide = std::numeric_limits<std::int32_t>::max();

/// A transposed read moves square tiles of this side, so that it uses all of each cache line that it touches.
constexpr std::int64_t kTile = 64;

void read_dense(const Storage& storage, std::span<const RowCopy> copies, RowFormat format) {
  const std::size_t row_bytes = format.columns * size_of(storage.type);
  for (const RowCopy& copy : copies) {
    convert(storage.data + copy.row * row_bytes, storage.type, copy.to, format.type, format.columns);
  }
}

template <class Bits>
void read_transposed(const Storage& storage, std::span<const RowCopy> copies, RowFormat format) {
  std::array<std::array<Bits, kTile>, kTile> tile;
  for (; !copies.empty(); copies = copies.subspan(std::min(std::ssize(copies), kTile))) {
    const std::int64_t height = std::min(std::ssize(copies), kTile);
    for (std::int64_t left = 0; left < format.columns; left += kTile) {
      const std::int64_t width = std::min(format.columns - left, kTile);
      for (std::int64_t x = 0; x < width; ++x) {
        const std::byte* column = storage.data + (left + x) * storage.column_stride * sizeof(Bits);
        for (std::int64_t y = 0; y < height; ++y) {
          std::memcpy(&tile[y][x], column + copies[y].row * sizeof(Bits), sizeof(Bits));
        }
      }
      for (std::int64_t y = 0; y < height; ++y) {
        convert(tile[y].data(), storage.type, copies[y].to + left * size_of(format.type), format.type, width);
      }
    }
  }
}

/// A function of the seed and the index alone.
std::uint64_t mixed_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15 + seed;
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
  return bits;
}

/// In [-1, 1).
float random_unit(std::uint64_t seed, std::uint64_t index) {
  return static_cast<float>(mixed_bits(seed, index) >> 40) * 0x1p-23F - 1;
}

void read_random(DType stored_type, const RandomFill& fill, std::span<const RowCopy> copies, RowFormat format) {
  std::vector<float> values(format.columns);
  std::vector<std::byte> stored(values.size() * size_of(stored_type));
  for (const RowCopy& copy : copies) {
    for (std::int64_t x = 0; x < format.columns; ++x) {
      values[x] = fill.centre + fill.spread * random_unit(fill.seed, copy.row * format.columns + x);
    }
    convert(values.data(), DType::kF32, stored.data(), stored_type, values.size());
    convert(stored.data(), stored_type, copy.to, format.type, values.size());
  }
}

void read_mxfp4(const Storage& storage, std::span<const RowCopy> copies, RowFormat format) {
  const std::int64_t blocks = format.columns / Mxfp4Block::kValues;
  std::vector<float> values(format.columns);
  for (const RowCopy& copy : copies) {
    for (std::int64_t index = 0; index < blocks; ++index) {
      const Mxfp4Block block = storage.block_at(copy.row * blocks + index);
      const float scale = std::ldexp(1.0F, block.exponent - 127);
      for (int i = 0; i < Mxfp4Block::kValues; ++i) {
        const int code = block.codes[i / 2] >> 4 * (i % 2);
        values[index * Mxfp4Block::kValues + i] =
            Mxfp4Block::kMagnitudes[code & 7] * ((code & 8) != 0 ? -scale : scale);
      }
    }
    convert(values.data(), DType::kF32, copy.to, format.type, values.size());
  }
}

void read(const Storage& storage, std::span<const RowCopy> copies, RowFormat format) {
  if (storage.block_at) {
    read_mxfp4(storage, copies, format);
  } else if (storage.random) {
    read_random(storage.type, *storage.random, copies, format);
  } else if (storage.column_stride == 0) {
    read_dense(storage, copies, format);
  } else if (size_of(storage.type) == sizeof(std::uint32_t)) {
    read_transposed<std::uint32_t>(storage, copies, format);
  } else {
    read_transposed<std::uint16_t>(storage, copies, format);
  }
}

std::size_t count_of(const Weight::Layout& layout) {
  if (std::min(layout.rows, layout.columns) < 1 || std::max(layout.rows, layout.columns) > kMaxSide) {
    fail("weight {} cannot have {} rows and {} columns", layout.name, layout.rows, layout.columns);
  }
  return layout.rows * layout.columns;
}

std::size_t blocks_of(const Weight::Layout& layout) {
  if (layout.columns % Mxfp4Block::kValues != 0) {
    refuse("{} has rows of {} values, but MXFP4 needs a multiple of {}", layout.name, layout.columns,
           Mxfp4Block::kValues);
  }
  return count_of(layout) / Mxfp4Block::kValues;
}

FilePart part_at(const FilePlace& place, std::size_t size, const std::string& name) {
  const auto bytes = place.file->bytes();
  if (place.offset > bytes.size() || size > bytes.size() - place.offset) {
    refuse("{}: {} runs past the end of the file", place.file->path().string(), name);
  }
  return {place.file, bytes.subspan(place.offset, size)};
}

}  // namespace

/// Every view is flat, however it was made: a list of rows, each from one of a few storages.
struct Weight::View {
  Layout layout;
  std::vector<Storage> storages;
  /// Empty for a view of one whole storage.
  std::vector<RowSource> sources;

  static Weight of(Layout layout, Storage storage) {
    storage.type = layout.type;
    return Weight(std::make_shared<View>(View{std::move(layout), {std::move(storage)}, {}}));
  }

  RowSource source_of(std::int64_t row) const {
    return sources.empty() ? RowSource{static_cast<std::uint32_t>(row), 0} : sources[row];
  }

  void check_rows(std::int64_t first, std::int64_t count) const {
    if (first < 0 || count < 0 || first > layout.rows - count) {
      fail("weight {} has {} rows, so {} from row {} are out of range", layout.name, layout.rows, count, first);
    }
  }
};

Weight Weight::mapped(Layout layout, std::shared_ptr<const MappedFile> file, std::size_t offset) {
  Storage storage;
  storage.part = part_at({std::move(file), offset}, count_of(layout) * size_of(layout.type), layout.name);
  storage.data = storage.part.bytes.data();
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::from_values(Layout layout, std::span<const float> values) {
  if (values.size() != count_of(layout)) {
    fail("weight {} needs {} values, not {}", layout.name, count_of(layout), values.size());
  }
  auto memory = std::make_shared<std::vector<std::byte>>(values.size() * size_of(layout.type));
  convert(values.data(), DType::kF32, memory->data(), layout.type, values.size());
  Storage storage;
  storage.data = memory->data();
  storage.memory = std::move(memory);
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::random(Layout layout, RandomFill fill) {
  count_of(layout);
  Storage storage;
  storage.random = fill;
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::mxfp4(Layout layout, const FilePlace& codes, const FilePlace& exponents) {
  constexpr std::size_t kCodeBytes = sizeof(Mxfp4Block::codes);
  Storage storage;
  storage.part = part_at(codes, blocks_of(layout) * kCodeBytes, layout.name);
  storage.exponents = part_at(exponents, blocks_of(layout), layout.name);
  const std::byte* all_codes = storage.part.bytes.data();
  const std::byte* all_exponents = storage.exponents.bytes.data();
  storage.block_at = [=](std::int64_t index) {
    Mxfp4Block block{{}, static_cast<std::uint8_t>(all_exponents[index])};
    std::memcpy(block.codes.data(), all_codes + index * kCodeBytes, kCodeBytes);
    return block;
  };
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::mxfp4(Layout layout, std::vector<Mxfp4Block> blocks) {
  if (blocks.size() != blocks_of(layout)) {
    fail("weight {} needs {} blocks, not {}", layout.name, blocks_of(layout), blocks.size());
  }
  Storage storage;
  storage.block_at = [shared = std::make_shared<const std::vector<Mxfp4Block>>(std::move(blocks))](std::int64_t index) {
    return (*shared)[index];
  };
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::random_mxfp4(Layout layout, RandomFill fill) {
  blocks_of(layout);
  // The codes' deviation is about 3, and the exponent varies by one.
  const int exponent = std::clamp(127 + std::ilogb(fill.spread / 6), 1, 253);
  Storage storage;
  storage.random = fill;
  storage.block_at = [=](std::int64_t index) {
    const std::array<std::uint64_t, 2> words = {mixed_bits(fill.seed, 3 * index), mixed_bits(fill.seed, 3 * index + 1)};
    Mxfp4Block block{{}, static_cast<std::uint8_t>(exponent + (mixed_bits(fill.seed, 3 * index + 2) >> 63))};
    std::memcpy(block.codes.data(), words.data(), sizeof words);
    return block;
  };
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::concatenate(std::span<const Weight> parts) {
  if (parts.empty()) fail("cannot concatenate no weights");
  if (parts.size() == 1) return parts.front();
  auto joined = std::make_shared<View>();
  joined->layout = {"", parts.front().type(), 0, parts.front().columns()};
  for (const Weight& part : parts) {
    Layout& layout = joined->layout;
    if (part.columns() != layout.columns) {
      fail("cannot concatenate {} of {} columns and {} of {}", layout.name, layout.columns, part.name(),
           part.columns());
    }
    if (!layout.name.ends_with(part.name())) layout.name += (layout.name.empty() ? "" : " + ") + part.name();
    if (part.type() != layout.type) layout.type = DType::kF32;
    layout.rows += part.rows();
    for (std::int64_t row = 0; row < part.rows(); ++row) {
      const RowSource source = part.view_->source_of(row);
      joined->sources.push_back({source.row, static_cast<std::uint32_t>(joined->storages.size()) + source.storage});
    }
    joined->storages.insert(joined->storages.end(), part.view_->storages.begin(), part.view_->storages.end());
  }
  return Weight(std::move(joined));
}

Weight Weight::transposed() const {
  Storage storage = view_->storages.front();
  const std::int64_t first = view_->source_of(0).row;
  bool is_run = !storage.block_at && (view_->sources.empty() || storage.column_stride == 0);
  for (std::int64_t row = 0; row < std::ssize(view_->sources); ++row) {
    is_run = is_run && view_->sources[row].storage == 0 && view_->sources[row].row == first + row;
  }
  if (!is_run) fail("cannot transpose {}: it is not consecutive rows of one matrix of floats", name());
  if (storage.random) {
    storage.random->seed += first;
  } else {
    storage.data += first * columns() * size_of(storage.type);
  }
  storage.column_stride = storage.column_stride == 0 ? columns() : 0;
  return View::of({name(), type(), columns(), rows()}, std::move(storage));
}

Weight Weight::slice_rows(std::int64_t first, std::int64_t count) const {
  view_->check_rows(first, count);
  // Dense rows need no list, which for a model's experts would take hundreds of megabytes.
  if (Storage storage = view_->storages.front();
      count > 0 && view_->sources.empty() && storage.data != nullptr && storage.column_stride == 0) {
    const std::size_t row_bytes = columns() * size_of(storage.type);
    storage.data += first * row_bytes;
    storage.part.bytes = {storage.data, count * row_bytes};
    return View::of({name(), type(), count, columns()}, std::move(storage));
  }
  std::vector<std::int64_t> order(count);
  for (std::int64_t& row : order) row = first++;
  return gather_rows(order);
}

Weight Weight::gather_rows(std::span<const std::int64_t> order) const {
  if (order.empty()) fail("cannot take no rows of {}", name());
  auto gathered = std::make_shared<View>(View{{name(), type(), std::ssize(order), columns()}, view_->storages, {}});
  gathered->sources.reserve(order.size());
  for (const std::int64_t row : order) {
    view_->check_rows(row, 1);
    gathered->sources.push_back(view_->source_of(row));
  }
  return Weight(std::move(gathered));
}

const std::string& Weight::name() const { return view_->layout.name; }
DType Weight::type() const { return view_->layout.type; }
std::int64_t Weight::rows() const { return view_->layout.rows; }
std::int64_t Weight::columns() const { return view_->layout.columns; }

bool Weight::is_alias_of(const Weight& other) const {
  const Storage& mine = view_->storages.front();
  const Storage& theirs = other.view_->storages.front();
  return view_->sources.empty() && other.view_->sources.empty() && mine.data != nullptr && mine.data == theirs.data &&
         mine.type == theirs.type && mine.column_stride == theirs.column_stride && rows() == other.rows() &&
         columns() == other.columns();
}

std::optional<RandomFill> Weight::random_fill() const {
  const bool all_random = std::ranges::all_of(view_->storages, [](const Storage& s) { return s.random.has_value(); });
  return all_random ? view_->storages.front().random : std::nullopt;
}

bool Weight::is_mxfp4() const {
  return std::ranges::all_of(view_->storages, [](const Storage& storage) { return storage.block_at != nullptr; });
}

void Weight::read_blocks(std::int64_t first, std::int64_t count, Mxfp4Block* to) const {
  view_->check_rows(first, count);
  if (!is_mxfp4()) fail("{} is not stored in MXFP4", name());
  const std::int64_t blocks = columns() / Mxfp4Block::kValues;
  for (std::int64_t row = first; row < first + count; ++row) {
    const RowSource source = view_->source_of(row);
    for (std::int64_t i = 0; i < blocks; ++i) *to++ = view_->storages[source.storage].block_at(source.row * blocks + i);
  }
}

void Weight::read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const {
  view_->check_rows(first, count);
  const std::size_t row_bytes = columns() * size_of(type);
  std::vector<std::vector<RowCopy>> copies(view_->storages.size());
  for (std::int64_t i = 0; i < count; ++i) {
    const RowSource source = view_->source_of(first + i);
    copies[source.storage].push_back({source.row, static_cast<std::byte*>(to) + i * row_bytes});
  }
  for (std::size_t i = 0; i < copies.size(); ++i) read(view_->storages[i], copies[i], {columns(), type});
}

std::vector<float> Weight::to_floats() const {
  std::vector<float> values(rows() * columns());
  read_rows(0, rows(), DType::kF32, values.data());
  return values;
}

void Weight::drop_pages() const {
  for (const Storage& storage : view_->storages) {
    for (const FilePart* part : {&storage.part, &storage.exponents}) {
      if (part->file) part->file->drop_pages(part->bytes);
    }
  }
}

}  // namespace unspool
