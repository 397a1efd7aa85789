#pragma once

// A quantised row on its way from a file to a back end: every field of its format, unpacked but not decoded.

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/quant/format.h"

namespace unspool::quant {

/// A word for each block, a word for each group, and a byte for each code. A word holds the fields of a Level.
struct CodeRow {
  std::uint32_t* blocks;
  std::uint32_t* groups;
  std::uint8_t* codes;
};

/// Where those lie in a buffer of rows, which is aligned for words. A level that the format lacks has no words.
struct CodeRowLayout {
  CodeRowLayout(WeightFormat format, std::int64_t columns);

  CodeRow row(void* rows, std::int64_t index) const;

  std::int64_t blocks;
  std::int64_t groups;
  /// Of one row.
  std::size_t bytes;
};

/// With each weight's share of its group's and its block's fields.
double bits_per_weight(WeightFormat format, std::int64_t columns);

/// The word of a level with these stored bits.
constexpr std::uint32_t word_of(const Level& level, std::uint32_t scale, std::uint32_t offset = 0) {
  return static_cast<std::uint32_t>(scale | std::uint64_t{offset} << level.scale.bits);
}

/// The number in a field's stored bits. Only for kTable does it need the format's table.
float number_of(const Field& field, std::uint32_t bits, const Table& table = {});

struct GroupScale {
  float scale;
  /// 0 in a format without offsets.
  float offset;
};

/// From the words of a group and of its block. The word of a level that the format lacks is ignored.
GroupScale scale_of(const Format& format, std::uint32_t group, std::uint32_t block);

/// The definition of every format's values, in f32.
void dequantise(WeightFormat format, const CodeRow& row, std::span<float> values);

/// The decoder of one stored matrix. Its functions are called from several threads at once.
class CodeSource {
 public:
  struct Read {
    std::int64_t row;
    CodeRow to;
  };

  virtual ~CodeSource() = default;

  /// Rows come many at a time, in any order, for the files that store a matrix by columns.
  virtual void read(std::span<const Read> rows) const = 0;
  /// The values of a row that was just read. A file that no format holds gives its own, as a widened weight.
  virtual void values_of(WeightFormat format, const Read& row, std::span<float> values) const {
    dequantise(format, row.to, values);
  }
  /// Gives back the mapped pages of these rows.
  virtual void drop_pages(std::int64_t /*first*/, std::int64_t /*count*/) const {}
  /// The bits a weight in the file, where its format here takes more. Otherwise 0.
  virtual double widened_from() const { return 0; }
};

}  // namespace unspool::quant
