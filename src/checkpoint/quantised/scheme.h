#pragma once

#include <cstdint>
#include <optional>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/quant/format.h"

namespace unspool {

/// How a safetensors checkpoint quantises a matrix: value = scale * (code - zero point).
struct Scheme {
  enum class Numbers { kInteger, kFp8, kNvfp4, kMxfp4 };
  static constexpr int kAll = quant::WeightFormat::kWholeRow;

  Numbers numbers = Numbers::kInteger;
  int bits = 8;
  /// How many columns and rows share a scale.
  int group_columns = kAll;
  int block_rows = 1;
  /// Whether every zero point is the middle code.
  bool is_symmetric = true;
  /// Whether the columns of a group are scattered over the row.
  bool is_reordered = false;

  std::int64_t groups(std::int64_t columns) const { return ceil_div<std::int64_t>(columns, group_columns); }
  /// The narrowest format that holds such rows exactly, with scales of this type, if any does.
  std::optional<quant::WeightFormat> format(std::int64_t columns, const quant::Field& scale) const;
  /// A format with the same codes, and no zero points.
  quant::WeightFormat code_format() const;

  bool operator==(const Scheme&) const = default;
};

inline constexpr Scheme kNvfp4Scheme{Scheme::Numbers::kNvfp4, 4, 16};
inline constexpr Scheme kMxfp4Scheme{Scheme::Numbers::kMxfp4, 4, 32};

constexpr quant::Field float_field(DType type) {
  return {type == DType::kF16 ? quant::Encoding::kF16 : quant::Encoding::kF32, static_cast<int>(8 * size_of(type))};
}

}  // namespace unspool
