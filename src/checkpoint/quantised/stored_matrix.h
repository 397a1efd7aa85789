#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/weight.h"
#include "checkpoint/quantised/scheme.h"

namespace unspool {

enum class Packing {
  /// Row after row. Of two codes in a byte the first is the lower.
  kRows,
  /// The same, in bytes with a sign.
  kSignedRows,
  /// By columns. A word holds neighbouring columns of one row.
  kGptq,
  /// By columns. A word holds eight rows of one column, the even ones first.
  kAwq,
};

/// Where a row's code lies in a word that several rows share.
constexpr int shift_of_row(std::int64_t row, int bits, Packing packing) {
  const auto place = static_cast<int>(row % (32 / bits));
  return bits * (packing == Packing::kAwq ? place / 2 + place % 2 * 4 : place);
}

struct StoredCodes {
  FilePart data;
  Packing packing = Packing::kRows;
  int bits = 8;
  std::int64_t columns = 0;
  /// From one row to the next, or by columns from one line of words to the next.
  std::int64_t line_bytes = 0;

  bool is_by_columns() const { return packing == Packing::kGptq || packing == Packing::kAwq; }
  /// Writes only the codes, as unsigned bytes.
  void unpack(std::span<const quant::CodeSource::Read> rows) const;
  void drop_pages(std::int64_t first, std::int64_t count) const;
};

/// A tensor with a number for each group of columns and each block of rows.
struct StoredGrid {
  FilePart data;
  quant::Field field;
  std::int64_t groups = 1;
  std::int64_t block_rows = 1;
  /// Blocks start anew after so many rows: at each matrix of a stack, or at each half of one.
  std::int64_t part_rows = 1;
  bool is_by_columns = false;

  /// The stored bits for each group of a row.
  void read(std::int64_t row, std::span<std::uint32_t> numbers) const;
  void drop_pages(std::int64_t first, std::int64_t count) const;

 private:
  std::int64_t block_of(std::int64_t row) const;
};

/// Where a quantised matrix lies in its files. A stack of matrices is one with all their rows.
struct StoredMatrix {
  Weight::Layout layout;
  Scheme scheme;
  StoredCodes codes;
  StoredGrid scales;
  /// Bytes with a sign, or words that hold codes for several rows.
  std::optional<StoredGrid> zero_points;
  /// GPTQ's first version stores each zero point less 1.
  int zero_point_addend = 0;
  /// NVFP4's second scale.
  std::optional<StoredGrid> global_scales;
  bool global_scale_divides = false;
  /// Each column's group, unless they are in order.
  std::vector<std::int32_t> groups;

  /// For each group of a row, as unsigned codes.
  void read_zero_points(std::int64_t row, std::span<std::uint32_t> zeros) const;
  float global_scale(std::int64_t row) const;
  void drop_pages(std::int64_t first, std::int64_t count) const;
};

}  // namespace unspool
