#include "checkpoint/quantised/decoder.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <memory>
#include <utility>

namespace unspool {
namespace {

constexpr auto kNanScale = std::bit_cast<std::uint32_t>(std::numeric_limits<float>::quiet_NaN());

constexpr bool is_fp8_nan(std::uint32_t code) { return (code & 0x7f) == 0x7f; }

bool has_fp8_nan(const std::uint8_t* codes, std::int64_t count) {
  constexpr int kRun = 64;
  // Only a NaN's low bits carry into the top one.
  std::array<std::uint8_t, kRun> carries{};
  for (; count >= kRun; count -= kRun, codes += kRun) {
    for (int i = 0; i < kRun; ++i) carries[i] |= (codes[i] & 0x7f) + 1;
  }
  return std::any_of(codes, codes + count, is_fp8_nan) ||
         std::ranges::any_of(carries, [](std::uint8_t carry) { return carry >= 0x80; });
}

/// Moves a matrix's fields into those of a format that holds them.
class FormatDecoder final : public quant::CodeSource {
 public:
  /// Code i is that of column order[i], unless the order is empty.
  FormatDecoder(StoredMatrix matrix, quant::WeightFormat format, std::vector<std::int32_t> order)
      : matrix_(std::move(matrix)), order_(std::move(order)), layout_(format, matrix_.layout.columns) {
    const quant::Format described = format.description();
    level_ = layout_.groups > 0 ? described.group : described.block;
    block_columns_ = format.block_columns;
    repeats_ = matrix_.scheme.group_columns / (layout_.groups > 0 ? described.group_columns : block_columns_);
    repeats_ = std::max<std::int64_t>(repeats_, 1);
  }

  void read(std::span<const Read> rows) const override {
    matrix_.codes.unpack(rows);
    std::vector<std::uint32_t> words(matrix_.scales.groups);
    std::vector<std::uint32_t> zeros(level_.offset.bits > 0 ? words.size() : 0);
    std::vector<std::uint8_t> codes(order_.size());
    for (const auto& [row, to] : rows) {
      if (!order_.empty()) sort_codes(to.codes, codes.data());
      read_words(row, words, zeros);
      spread_words(words,
                   layout_.groups > 0 ? std::span(to.groups, layout_.groups) : std::span(to.blocks, layout_.blocks));
      if (matrix_.global_scales) to.blocks[0] = std::bit_cast<std::uint32_t>(matrix_.global_scale(row));
      move_nans(to);
    }
  }

  void drop_pages(std::int64_t first, std::int64_t count) const override { matrix_.drop_pages(first, count); }

 private:
  void sort_codes(std::uint8_t* codes, std::uint8_t* scratch) const {
    const std::span<const std::int32_t> order = order_;
    std::copy_n(codes, order.size(), scratch);
    for (std::size_t i = 0; i < order.size(); ++i) codes[i] = scratch[order[i]];
  }

  void read_words(std::int64_t row, std::span<std::uint32_t> words, std::span<std::uint32_t> zeros) const {
    const quant::Field stored = matrix_.scales.field;
    const quant::Level level = level_;
    matrix_.scales.read(row, words);
    if (stored.encoding != level.scale.encoding || stored.bits != level.scale.bits) {
      for (std::uint32_t& word : words) {
        word = std::bit_cast<std::uint32_t>(quant::number_of(stored, word)) >> (32 - level.scale.bits);
      }
    }
    if (!zeros.empty()) matrix_.read_zero_points(row, zeros);
    for (std::size_t i = 0; i < zeros.size(); ++i) words[i] = quant::word_of(level, words[i], zeros[i]);
  }

  void spread_words(std::span<const std::uint32_t> words, std::span<std::uint32_t> to) const {
    if (repeats_ == 1) {
      std::ranges::copy(words, to.begin());
    } else {
      for (std::size_t i = 0; i < to.size(); ++i) to[i] = words[i / repeats_];
    }
  }

  /// Back ends read an FP8 NaN as 480. In the block's f32 scale it spoils the product, as a NaN among floats does.
  void move_nans(const quant::CodeRow& row) const {
    const std::int64_t columns = matrix_.layout.columns;
    if (matrix_.scheme.numbers == Scheme::Numbers::kFp8 && has_fp8_nan(row.codes, columns)) {
      for (std::int64_t i = 0; i < columns; ++i) {
        if (!is_fp8_nan(row.codes[i])) continue;
        row.codes[i] = 0;
        row.blocks[i / block_columns_] = kNanScale;
      }
    } else if (matrix_.scheme.numbers == Scheme::Numbers::kNvfp4) {
      for (std::uint32_t& scale : std::span(row.groups, layout_.groups)) {
        if (!is_fp8_nan(scale)) continue;
        scale = 0;
        row.blocks[0] = kNanScale;
      }
    }
  }

  StoredMatrix matrix_;
  std::vector<std::int32_t> order_;
  quant::CodeRowLayout layout_;
  /// The one that takes the stored scales.
  quant::Level level_;
  std::int64_t block_columns_ = 0;
  /// How many of its words a stored group spans.
  std::int64_t repeats_ = 1;
};

/// Computes the values of a matrix that no format holds.
class WideningDecoder final : public quant::CodeSource {
 public:
  explicit WideningDecoder(StoredMatrix matrix) : matrix_(std::move(matrix)), numbers_(1 << matrix_.scheme.bits) {
    const bool is_integer = matrix_.scheme.numbers == Scheme::Numbers::kInteger;
    const quant::Field field = is_integer ? quant::integer(8) : matrix_.scheme.code_format().description().code;
    for (std::uint32_t code = 0; code < numbers_.size(); ++code) numbers_[code] = quant::number_of(field, code);
  }

  void read(std::span<const Read> rows) const override { matrix_.codes.unpack(rows); }

  void values_of(quant::WeightFormat /*format*/, const Read& read, std::span<float> values) const override {
    std::vector<std::uint32_t> stored(matrix_.scales.groups);
    std::vector<std::uint32_t> zeros(stored.size());
    std::vector<float> scales(stored.size());
    matrix_.scales.read(read.row, stored);
    if (matrix_.scheme.numbers == Scheme::Numbers::kInteger) matrix_.read_zero_points(read.row, zeros);
    const float global = matrix_.global_scale(read.row);
    for (std::size_t i = 0; i < stored.size(); ++i)
      scales[i] = quant::number_of(matrix_.scales.field, stored[i]) * global;
    for (int i = 0; i < std::ssize(values); ++i) {
      const int group = matrix_.groups.empty() ? i / matrix_.scheme.group_columns : matrix_.groups[i];
      values[i] = scales[group] * (numbers_[read.to.codes[i]] - static_cast<float>(zeros[group]));
    }
  }

  void drop_pages(std::int64_t first, std::int64_t count) const override { matrix_.drop_pages(first, count); }

  double widened_from() const override {
    const std::size_t bytes = matrix_.codes.data.bytes.size() + matrix_.scales.data.bytes.size() +
                              (matrix_.zero_points ? matrix_.zero_points->data.bytes.size() : 0);
    return 8 * static_cast<double>(bytes) / static_cast<double>(matrix_.layout.rows * matrix_.layout.columns);
  }

 private:
  StoredMatrix matrix_;
  std::vector<float> numbers_;
};

/// The columns, group after group. Unset where a group has more or fewer than its place holds.
std::optional<std::vector<std::int32_t>> columns_by_group(const StoredMatrix& matrix) {
  const std::int64_t size = matrix.scheme.group_columns;
  std::vector<std::int32_t> order(matrix.groups.size());
  std::vector<std::int64_t> filled(matrix.scales.groups);
  for (std::int32_t column = 0; column < std::ssize(order); ++column) {
    const std::int32_t group = matrix.groups[column];
    const std::int64_t place = group * size + filled[group]++;
    if (filled[group] > size || place >= std::ssize(order)) return std::nullopt;
    order[place] = column;
  }
  if (std::ranges::is_sorted(order)) return std::vector<std::int32_t>();
  return order;
}

}  // namespace

Weight decode_matrix(StoredMatrix matrix) {
  const Weight::Layout layout = matrix.layout;
  const Scheme scheme = matrix.scheme;
  const std::optional<quant::WeightFormat> format = scheme.format(layout.columns, matrix.scales.field);
  std::optional<std::vector<std::int32_t>> order = columns_by_group(matrix);
  if (!format || !order) {
    return Weight::quantised(layout, scheme.code_format(), std::make_shared<const WideningDecoder>(std::move(matrix)))
        .widened();
  }
  matrix.groups = std::vector<std::int32_t>();
  Weight weight =
      Weight::quantised(layout, *format, std::make_shared<const FormatDecoder>(std::move(matrix), *format, *order));
  return order->empty() ? weight : weight.reordered(*std::move(order));
}

}  // namespace unspool
