#include "base/weight.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/fail.h"
#include "base/quant/random_codes.h"

namespace unspool {
namespace {

struct Reordering {
  std::vector<std::int32_t> order;
  /// Of the weight before it was widened.
  DType type;
};

/// Some rows of a quantised matrix.
struct Codes {
  quant::WeightFormat format;
  std::shared_ptr<const quant::CodeSource> source;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  bool is_widened = false;
  std::shared_ptr<const Reordering> reordering;
};

/// Where rows come from: a file, memory, a random generator, or a decoder.
struct Storage {
  DType type = DType::kF32;
  const std::byte* data = nullptr;
  /// For transposed data, the distance in numbers from one column of the view to the next. Otherwise 0.
  std::int64_t column_stride = 0;
  FilePart part;
  std::shared_ptr<const std::vector<std::byte>> memory;
  std::optional<RandomFill> random;
  std::optional<Codes> codes;
  /// As Weight::widened_from().
  double widened_from = 0;

  std::optional<quant::WeightFormat> format() const {
    return codes && !codes->is_widened ? std::optional(codes->format) : std::nullopt;
  }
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

void read_stored_codes(const Codes& codes, std::span<const RowCopy> copies, const quant::CodeRowLayout& layout) {
  std::vector<quant::CodeSource::Read> reads;
  reads.reserve(copies.size());
  for (const RowCopy& copy : copies) reads.push_back({codes.first_row + copy.row, layout.row(copy.to, 0)});
  codes.source->read(reads);
}

void read_dequantised(const Codes& codes, std::span<const RowCopy> copies, RowFormat format) {
  const quant::CodeRowLayout layout(codes.format, format.columns);
  std::vector<std::byte> buffer(std::min(std::ssize(copies), kTile) * layout.bytes);
  std::vector<float> values(format.columns);
  std::vector<float> in_code_order(codes.reordering ? format.columns : 0);
  std::vector<RowCopy> batch;
  for (; !copies.empty(); copies = copies.subspan(batch.size())) {
    batch.resize(std::min(std::ssize(copies), kTile));
    for (std::size_t i = 0; i < batch.size(); ++i) batch[i] = {copies[i].row, &buffer[i * layout.bytes]};
    read_stored_codes(codes, batch, layout);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      codes.source->values_of(codes.format, {codes.first_row + batch[i].row, layout.row(batch[i].to, 0)},
                              codes.reordering ? in_code_order : values);
      for (std::size_t x = 0; x < in_code_order.size(); ++x) values[codes.reordering->order[x]] = in_code_order[x];
      convert(values.data(), DType::kF32, copies[i].to, format.type, values.size());
    }
  }
}

void read(const Storage& storage, std::span<const RowCopy> copies, RowFormat format) {
  if (storage.codes) {
    read_dequantised(*storage.codes, copies, format);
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

}  // namespace

FilePart FilePlace::part(std::size_t size, const std::string& name) const {
  const auto bytes = file->bytes();
  if (offset > bytes.size() || size > bytes.size() - offset) {
    refuse("{}: {} runs past the end of the file", file->path().string(), name);
  }
  return {file, bytes.subspan(offset, size)};
}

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

  /// For each storage, which of these rows it holds, and where they go.
  std::vector<std::vector<RowCopy>> copies_of(std::int64_t first, std::int64_t count, void* to,
                                              std::size_t row_bytes) const {
    check_rows(first, count);
    std::vector<std::vector<RowCopy>> copies(storages.size());
    for (std::int64_t i = 0; i < count; ++i) {
      const RowSource source = source_of(first + i);
      copies[source.storage].push_back({source.row, static_cast<std::byte*>(to) + i * row_bytes});
    }
    return copies;
  }
};

Weight Weight::mapped(Layout layout, std::shared_ptr<const MappedFile> file, std::size_t offset) {
  Storage storage;
  storage.part = FilePlace{std::move(file), offset}.part(count_of(layout) * size_of(layout.type), layout.name);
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

Weight Weight::quantised(Layout layout, quant::WeightFormat format, std::shared_ptr<const quant::CodeSource> source) {
  count_of(layout);
  if (format.block_columns < 64 || !std::has_single_bit(static_cast<unsigned>(format.block_columns))) {
    fail("weight {} cannot have blocks of {}", layout.name, format.block_columns);
  }
  if (format.description().block.bits() == 0) format.block_columns = quant::WeightFormat::kWholeRow;
  Storage storage;
  storage.widened_from = source->widened_from();
  storage.codes = Codes{format, std::move(source), 0, layout.rows};
  return View::of(std::move(layout), std::move(storage));
}

Weight Weight::random(Layout layout, RandomFill fill, quant::WeightFormat format) {
  auto source = quant::random_codes(format, layout.columns, fill.seed, fill.spread / std::sqrt(3.0F));
  return quantised(std::move(layout), format, std::move(source));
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
  if (storage.codes) {
    Storage floats = from_values({name(), DType::kF32, rows(), columns()}, to_floats()).view_->storages.front();
    floats.widened_from = widened().widened_from();
    return View::of({name(), DType::kF32, rows(), columns()}, std::move(floats)).transposed();
  }
  bool is_run = view_->sources.empty() || storage.column_stride == 0;
  for (std::int64_t row = 0; row < std::ssize(view_->sources); ++row) {
    is_run = is_run && view_->sources[row].storage == 0 && view_->sources[row].row == first + row;
  }
  if (!is_run) fail("cannot transpose {}: it is not consecutive rows of one matrix", name());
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
  if (Storage storage = view_->storages.front(); count > 0 && view_->sources.empty() && storage.codes) {
    storage.codes->first_row += first;
    storage.codes->rows = count;
    return View::of({name(), type(), count, columns()}, std::move(storage));
  }
  std::vector<std::int64_t> order(count);
  for (std::int64_t& row : order) row = first++;
  return gather_rows(order);
}

Weight Weight::gather_rows(std::span<const std::int64_t> order) const {
  if (order.empty()) fail("cannot take no rows of {}", name());
  auto gathered = std::make_shared<View>(View{{name(), type(), std::ssize(order), columns()}, {}, {}});
  gathered->sources.reserve(order.size());
  // Only the storages in use are kept, since they decide the format.
  std::vector<std::optional<std::uint32_t>> kept(view_->storages.size());
  for (const std::int64_t row : order) {
    view_->check_rows(row, 1);
    const RowSource source = view_->source_of(row);
    std::optional<std::uint32_t>& storage = kept[source.storage];
    if (!storage) {
      storage = static_cast<std::uint32_t>(gathered->storages.size());
      gathered->storages.push_back(view_->storages[source.storage]);
    }
    gathered->sources.push_back({source.row, *storage});
  }
  return Weight(std::move(gathered));
}

Weight Weight::widened() const {
  if (std::ranges::none_of(view_->storages, [](const Storage& each) { return each.format().has_value(); }))
    return *this;
  auto view = std::make_shared<View>(*view_);
  view->layout.type = DType::kF32;
  for (Storage& storage : view->storages) {
    if (!storage.codes) continue;
    storage.codes->is_widened = true;
    if (storage.widened_from == 0) storage.widened_from = quant::bits_per_weight(storage.codes->format, columns());
  }
  return Weight(std::move(view));
}

Weight Weight::reordered(std::vector<std::int32_t> order) const {
  if (!view_->sources.empty() || !format() || std::ssize(order) != columns()) {
    fail("cannot give {} an order of {} codes", name(), order.size());
  }
  auto view = std::make_shared<View>(*widened().view_);
  if (std::optional<Codes>& codes = view->storages.front().codes) {
    codes->reordering = std::make_shared<const Reordering>(Reordering{std::move(order), type()});
  }
  return Weight(std::move(view));
}

std::span<const std::int32_t> Weight::code_order() const {
  const auto order_of = [](const Storage& storage) -> std::span<const std::int32_t> {
    if (!storage.codes || !storage.codes->reordering) return {};
    return storage.codes->reordering->order;
  };
  const std::span<const std::int32_t> first = order_of(view_->storages.front());
  const auto is_same = [&](const Storage& storage) { return std::ranges::equal(order_of(storage), first); };
  return std::all_of(view_->storages.begin() + 1, view_->storages.end(), is_same) ? first : first.first(0);
}

Weight Weight::in_code_order() const {
  if (code_order().empty()) fail("the codes of {} have no order of their own", name());
  auto view = std::make_shared<View>(*view_);
  for (Storage& storage : view->storages) {
    if (!storage.codes) continue;
    view->layout.type = storage.type = storage.codes->reordering->type;
    storage.codes->reordering.reset();
    storage.codes->is_widened = false;
    storage.widened_from = storage.codes->source->widened_from();
  }
  return Weight(std::move(view));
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

std::optional<quant::WeightFormat> Weight::format() const {
  const std::optional<quant::WeightFormat> first = view_->storages.front().format();
  const auto is_same = [&](const Storage& storage) { return storage.format() == first; };
  return std::ranges::all_of(view_->storages, is_same) ? first : std::nullopt;
}

double Weight::widened_from() const {
  double sum = 0;
  int count = 0;
  for (const Storage& storage : view_->storages) {
    sum += storage.widened_from;
    if (storage.widened_from > 0) ++count;
  }
  return count == 0 ? 0 : sum / count;
}

std::vector<Weight> Weight::parts() const {
  const auto format_of = [&](std::int64_t row) { return view_->storages[view_->source_of(row).storage].format(); };
  const auto is_as_first = [&](const Storage& storage) { return storage.format() == format_of(0); };
  if (std::ranges::all_of(view_->storages, is_as_first)) return {*this};
  std::vector<Weight> runs;
  for (std::int64_t first = 0, end = 1; first < rows(); ++end) {
    if (end < rows() && format_of(end) == format_of(first)) continue;
    runs.push_back(slice_rows(first, end - first));
    first = end;
  }
  return runs;
}

void Weight::read_rows(std::int64_t first, std::int64_t count, DType type, void* to) const {
  const auto copies = view_->copies_of(first, count, to, columns() * size_of(type));
  for (std::size_t i = 0; i < copies.size(); ++i) read(view_->storages[i], copies[i], {columns(), type});
}

void Weight::read_codes(std::int64_t first, std::int64_t count, void* to) const {
  const std::optional<quant::WeightFormat> own = format();
  if (!own) fail("{} is not in one quantised format", name());
  const quant::CodeRowLayout layout(*own, columns());
  const auto copies = view_->copies_of(first, count, to, layout.bytes);
  for (std::size_t i = 0; i < copies.size(); ++i) {
    if (const std::optional<Codes>& codes = view_->storages[i].codes) read_stored_codes(*codes, copies[i], layout);
  }
}

std::vector<float> Weight::to_floats() const {
  std::vector<float> values(rows() * columns());
  read_rows(0, rows(), DType::kF32, values.data());
  return values;
}

void Weight::drop_pages() const {
  for (const Storage& storage : view_->storages) {
    if (storage.part.file) storage.part.file->drop_pages(storage.part.bytes);
    if (storage.codes) storage.codes->source->drop_pages(storage.codes->first_row, storage.codes->rows);
  }
}

}  // namespace unspool
