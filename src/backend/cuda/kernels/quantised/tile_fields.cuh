#pragma once

// Writes a tile's fields in the layout of tile_layout.h, for the kernels that bring weights to the device.

#include "backend/cuda/kernels/quantised/floats.cuh"
#include "backend/quant/quantiser.h"

namespace unspool::cuda {

/// A tile as a quant::CodeRow has it, in shared memory.
struct TileFields {
  alignas(4) std::uint8_t codes[PackedMatrix::kPanelRows][kPadding + 4];
  std::uint32_t groups[PackedMatrix::kPanelRows][4];
  std::uint32_t blocks[PackedMatrix::kPanelRows];
};

struct FieldRules {
  static FieldRules of(const TileLayout& layout, Precision precision, int* overflowed) {
    const quant::Format format = quant::describe(layout.format);
    // Half of f16's range is left for the offset.
    const float most_code = layout.kind == CodeKind::kE4M3    ? 448
                            : layout.kind == CodeKind::kTable ? 128
                                                              : 1 << layout.code_bits;
    const bool is_f16 = precision.activations() == Format::kF16;
    return {format.group,
            format.block,
            kPadding / format.group_columns,
            is_f16 ? 32752 / most_code : kLargestScale,
            is_f16 ? 32752 : kLargestScale,
            overflowed};
  }

  quant::Level group;
  quant::Level block;
  int groups_in_tile;
  /// The most that a scale may be, and an offset that is a minimum.
  float largest_scale;
  float largest_offset;
  /// Set to 1 where one is larger.
  int* overflowed;
};

/// Writes this lane's words of the plane that has `bits` bits of each code, from bit `from` on.
__device__ inline void store_plane(const TileFields& tile, int bits, int from, char* to) {
  const int lane = gpu::lane_index();
#pragma unroll 1
  for (int index = 0, slot = 0; index < bits; ++index) {
    std::uint32_t word = 0;
#pragma unroll 1
    for (int place = 0; place < 8; place += bits, ++slot) {
      const std::uint8_t* codes = &tile.codes[lane / 4 + slot % 2 * 8][slot / 2 * 16 + lane % 4 * 2];
      const std::uint32_t four = codes[0] | codes[8] << 8 | codes[1] << 16 | std::uint32_t{codes[9]} << 24;
      word |= (four >> from & ((1U << bits) - 1) * kEachByte) << place;
    }
    *reinterpret_cast<std::uint32_t*>(to + word_in_plane(bits, lane, index)) = word;
  }
}

__device__ inline void store_bytes(std::uint64_t bits, int count, char* to) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) to[i] = static_cast<char>(bits >> 8 * i);
}

/// A lane writes one unit of the groups' fields, and checks that they can be multiplied.
__device__ inline void store_unit(const TileLayout& layout, const FieldRules& p, const TileFields& tile, char* to) {
  const int unit = gpu::lane_index();
  if (unit >= 8 * layout.units_in_row) return;
  std::uint64_t bits = 0;
#pragma unroll 1
  for (int i = 0; i < 2 * layout.groups_in_unit; ++i) {
    const int row = unit / layout.units_in_row + i / layout.groups_in_unit * 8;
    const std::uint64_t group =
        tile.groups[row][unit % layout.units_in_row * layout.groups_in_unit + i % layout.groups_in_unit];
    const std::uint64_t block = tile.blocks[row];
    bits |= group << i * p.group.bits();
    const auto at = [](std::uint64_t word, int shift) { return static_cast<std::uint32_t>(word >> shift); };
    const float scale = number_of(p.group.scale, at(group, 0)) * number_of(p.block.scale, at(block, 0));
    const float offset = number_of(p.group.offset, at(group, p.group.scale.bits)) *
                         number_of(p.block.offset, at(block, p.block.scale.bits));
    // One that is not finite spoils only the results that meet it, as in a weight of floats.
    const auto exceeds = [](float value, float most) { return fabsf(value) > most && fabsf(value) < INFINITY; };
    if (exceeds(scale, p.largest_scale) || exceeds(offset, p.largest_offset)) *p.overflowed = 1;
  }
  store_bytes(bits, layout.unit_bytes, row_of(to, unit, layout.unit_bytes));
}

/// A warp writes the tile, once all its lanes can see the fields.
__device__ inline void store_tile(const PackedMatrix& matrix, const FieldRules& rules, const TileFields& tile,
                                  int panel, int step) {
  const TileLayout& layout = matrix.tiles;
  char* to = matrix.quantised_tile(panel, step);
  const int main_bits = main_plane_bits(layout.code_bits);
  store_plane(tile, main_bits, 0, to);
  store_plane(tile, layout.code_bits - main_bits, main_bits, to + plane_bytes(main_bits));
  store_unit(layout, rules, tile, to + plane_bytes(layout.code_bits));
}

/// The same for the tail, if the tile is the first of its block.
__device__ inline void store_tail(const PackedMatrix& matrix, const TileFields& tile, int panel, int step) {
  const int row = gpu::lane_index();
  if (row >= PackedMatrix::kPanelRows || step % (1 << matrix.tiles.block_shift) != 0) return;
  const int bytes = matrix.tiles.tail_bytes / PackedMatrix::kPanelRows;
  store_bytes(tile.blocks[row], bytes, row_of(matrix.tail(panel, step), row % 8 * 2 + row / 8, bytes));
}

}  // namespace unspool::cuda
