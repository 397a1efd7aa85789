#pragma once

// How a quantised weight of any format (base/quant/format.h) lies on the device. A tile is 16 rows by 64 columns: its
// codes, and then its groups' fields. A panel's tiles are followed by its "tails", one for each block, which hold the
// blocks' fields. Nothing is decoded or rounded on the way here.
//
// Codes lie in the order of a tensor core's operand, so that a lane decodes its own words. Lane l has the rows l / 4
// ("upper") and l / 4 + 8 ("lower"). In each quarter of 16 columns it has a "slot" of four codes for each row, which
// are the columns 2 * (l % 4) + {0, 8, 1, 9}. Slot 2 * quarter is the upper row's, and the next the lower's.
//
// Codes are cut into a main plane of 8, 4 or 2 bits and, for 6, 5 or 3, an extra plane with the top bits. A plane of w
// bits has w words for each lane. Each byte of word slot * w / 8 holds one of a slot's codes, from bit slot * w % 8.
//
// Fields lie in "units", each for a lane's two rows, the upper first. A tile has a unit for each half of 32 columns,
// as [l / 4][half], or one for both halves where a group has 64 columns. A tail has one for each l / 4.

#include <cuda_runtime.h>

#include <cstdint>

#include "base/quant/format.h"

namespace unspool::cuda {

/// Formats of one kind differ only in their scales, so a main loop is compiled for each kind and not for each format.
/// The last three matter only to tensor cores.
enum class CodeKind : std::uint8_t {
  kInt2,
  kInt3,
  kInt4,
  kInt5,
  kInt6,
  kInt8,
  kTable,
  kE4M3,
  kE2M1,
  kZeroInt4,
  kZeroInt8
};

__host__ __device__ constexpr CodeKind kind_of(const quant::Format& format) {
  if (format.code.encoding == quant::Encoding::kTable) return CodeKind::kTable;
  if (format.code.encoding == quant::Encoding::kE4M3) return CodeKind::kE4M3;
  if (format.code.encoding == quant::Encoding::kE2M1) return CodeKind::kE2M1;
  const int bits = format.code.bits;
  if (format.offset == quant::Offset::kZeroPoint) return bits == 4 ? CodeKind::kZeroInt4 : CodeKind::kZeroInt8;
  return bits == 8 ? CodeKind::kInt8 : static_cast<CodeKind>(bits - 2);
}

/// In fp32 a zero point is an exact minimum, and twice an E2M1 is a whole number, which a table holds.
__host__ __device__ constexpr CodeKind float_kind(CodeKind kind) {
  return kind == CodeKind::kE2M1       ? CodeKind::kTable
         : kind == CodeKind::kZeroInt4 ? CodeKind::kInt4
         : kind == CodeKind::kZeroInt8 ? CodeKind::kInt8
                                       : kind;
}

__host__ __device__ constexpr int main_plane_bits(int bits) { return bits >= 8 ? 8 : bits >= 4 ? 4 : 2; }
__host__ __device__ constexpr int plane_bytes(int bits) { return 128 * bits; }

/// Where a lane's word lies in a plane, so that a warp reads 16 bytes a lane without gaps. A plane of 8 bits is also
/// 16 rows of 64 bytes with the 64-byte swizzle, which Hopper's 8-bit tensor cores read as it lies.
__host__ __device__ constexpr int word_in_plane(int plane_bits, int lane, int word) {
  if (plane_bits == 8) return word % 2 * 512 + (lane ^ lane >> 3) * 16 + word / 2 * 4;
  return lane * 4 * plane_bits + word * 4;
}

struct TileLayout {
  /// What a table's numbers have added, to make them bytes.
  static constexpr int kTableBias = 128;
  static constexpr int kMostTailBytes = 64;

  /// For a weight of floats.
  TileLayout() = default;

  __host__ __device__ constexpr explicit TileLayout(quant::WeightFormat weight) : format(weight.id) {
    const quant::Format described = weight.description();
    kind = kind_of(described);
    code_bits = described.code.bits;
    groups_in_unit = described.group_columns == 16 ? 2 : 1;
    units_in_row = described.group_columns == 64 ? 1 : 2;
    unit_bytes = (2 * groups_in_unit * described.group.bits() + 7) / 8;
    bytes = plane_bytes(code_bits) + 8 * units_in_row * unit_bytes;
    tail_bytes = described.block.bits() == 0 ? 0 : described.block.bits() <= 16 ? 32 : kMostTailBytes;
    while (64 << block_shift < weight.block_columns) ++block_shift;
    offsets = described.offset == quant::Offset::kNone ? 0 : 1;
    for (int i = 0; i < 16; ++i) {
      const int doubled = i % 8 < 4 ? i % 8 : (2 + i % 2) << (i % 8 / 2 - 1);
      const int number = kind != CodeKind::kE2M1 ? described.table.at[i] : i < 8 ? doubled : -doubled;
      table[i / 4] |= static_cast<std::uint32_t>(number + kTableBias) << i % 4 * 8;
    }
  }

  /// The unit of a lane's rows, for a half of the tile.
  __host__ __device__ constexpr int unit_of(int lane, int half) const {
    return units_in_row == 1 ? lane / 4 : lane / 4 * 2 + half;
  }

  quant::FormatId format{};
  CodeKind kind{};
  /// Of a tile, or 0 for floats.
  int bytes = 0;
  int code_bits = 0;
  int groups_in_unit = 0;
  int units_in_row = 0;
  int unit_bytes = 0;
  int tail_bytes = 0;
  /// How many a group has: 0 or 1.
  int offsets = 0;
  /// Step s lies in block s >> block_shift.
  int block_shift = 0;
  std::uint32_t table[4] = {};
};

}  // namespace unspool::cuda
