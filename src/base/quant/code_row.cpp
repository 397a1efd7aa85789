#include "base/quant/code_row.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"
#include "base/dtype.h"

namespace unspool::quant {
namespace {

/// A sign, an exponent and a mantissa, with subnormals and without infinities.
float small_float(std::uint32_t bits, int exponent_bits, int mantissa_bits) {
  const auto exponent = static_cast<int>(bits >> mantissa_bits & ((1U << exponent_bits) - 1));
  const std::uint32_t mantissa = (bits & ((1U << mantissa_bits) - 1)) | (exponent > 0 ? 1U << mantissa_bits : 0);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const float size = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
  return (bits >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size;
}

float field_of(const Field& field, std::uint64_t word) {
  return number_of(field, static_cast<std::uint32_t>(word & ((std::uint64_t{1} << field.bits) - 1)));
}

}  // namespace

double bits_per_weight(WeightFormat format, std::int64_t columns) {
  const Format fields = format.description();
  const CodeRowLayout layout(format, columns);
  const std::int64_t shared = layout.groups * fields.group.bits() + layout.blocks * fields.block.bits();
  return fields.code.bits + static_cast<double>(shared) / static_cast<double>(columns);
}

CodeRowLayout::CodeRowLayout(WeightFormat format, std::int64_t columns)
    : blocks(format.description().block.bits() > 0 ? ceil_div<std::int64_t>(columns, format.block_columns) : 0),
      groups(format.description().group.bits() > 0 ? ceil_div<std::int64_t>(columns, format.description().group_columns)
                                                   : 0),
      bytes(sizeof(std::uint32_t) * (blocks + groups + ceil_div<std::int64_t>(columns, sizeof(std::uint32_t)))) {}

CodeRow CodeRowLayout::row(void* rows, std::int64_t index) const {
  auto* words = static_cast<std::uint32_t*>(rows) + index * (bytes / sizeof(std::uint32_t));
  return {words, words + blocks, reinterpret_cast<std::uint8_t*>(words + blocks + groups)};
}

float number_of(const Field& field, std::uint32_t bits, const Table& table) {
  switch (field.encoding) {
    case Encoding::kInteger: return static_cast<float>(static_cast<int>(bits) - field.bias);
    case Encoding::kTable: return table.at[bits];
    case Encoding::kE2M1: return small_float(bits, 2, 1);
    case Encoding::kE4M3:
      return (bits & 0x7f) == 0x7f ? std::numeric_limits<float>::quiet_NaN() : small_float(bits, 4, 3);
    case Encoding::kE8M0: return std::ldexp(1.0F, static_cast<int>(bits) - 127);
    case Encoding::kF16: return f16_to_float(static_cast<std::uint16_t>(bits));
    case Encoding::kF32: return std::bit_cast<float>(bits << (32 - field.bits));
    case Encoding::kNone: break;
  }
  return 1;
}

GroupScale scale_of(const Format& format, std::uint32_t group, std::uint32_t block) {
  const float scale = field_of(format.group.scale, group) * field_of(format.block.scale, block);
  if (format.offset == Offset::kNone) return {scale, 0};
  return {scale, field_of(format.group.offset, std::uint64_t{group} >> format.group.scale.bits) *
                     field_of(format.block.offset, std::uint64_t{block} >> format.block.scale.bits)};
}

void dequantise(WeightFormat format, const CodeRow& row, std::span<float> values) {
  static const auto all_numbers = [] {
    std::array<std::array<float, 256>, kFormatCount> numbers{};
    for (int id = 0; id < kFormatCount; ++id) {
      const Format each = describe(static_cast<FormatId>(id));
      for (unsigned code = 0; code < 1U << each.code.bits; ++code) {
        numbers[id][code] = number_of(each.code, code, each.table);
      }
    }
    return numbers;
  }();
  const std::array<float, 256>& numbers = all_numbers[static_cast<int>(format.id)];
  const Format described = format.description();
  const std::size_t size = described.group_columns;
  for (std::size_t first = 0; first < values.size(); first += size) {
    const auto [scale, offset] = scale_of(described, described.group.bits() > 0 ? row.groups[first / size] : 0,
                                          described.block.bits() > 0 ? row.blocks[first / format.block_columns] : 0);
    for (std::size_t i = first; i < std::min(first + size, values.size()); ++i) {
      const float code = numbers[row.codes[i]];
      values[i] = described.offset == Offset::kZeroPoint ? scale * (code - offset) : scale * code - offset;
    }
  }
}

}  // namespace unspool::quant
