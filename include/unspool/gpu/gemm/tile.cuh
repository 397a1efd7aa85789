#pragma once

#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu {

/// A tile in shared memory is rows of 128 bytes, such as 64 16-bit values: one step along K. Each row is eight chunks
/// of 16 bytes, which are swizzled: row r keeps chunk c in place c ^ (r % 8). The same chunk of eight rows then covers
/// every bank, so ldmatrix has no bank conflicts. This is the layout of TMA's 128-byte swizzle.
inline constexpr int kTileDepth = 64;
inline constexpr int kTileRowBytes = 128;
inline constexpr int kChunkBytes = 16;
inline constexpr int kChunksInRow = 8;

__host__ __device__ constexpr int tile_offset(int row, int chunk) {
  return row * kTileRowBytes + (chunk ^ (row & 7)) * kChunkBytes;
}

/// Where a lane points for ptx::load_matrices() to read 16 rows by 16 values of a tile that starts at a multiple of
/// 128.
class OperandReader {
 public:
  /// As the first operand of ptx::mma().
  __device__ static OperandReader for_a(ptx::SharedAddress tile) {
    return {tile, lane_index() % 16, lane_index() / 16};
  }

  /// As two second operands: {x, y} for the upper eight rows and {z, w} for the lower.
  __device__ static OperandReader for_b(ptx::SharedAddress tile) {
    return {tile, lane_index() % 8 + lane_index() / 16 * 8, lane_index() / 8 % 2};
  }

  /// `offset` moves by whole groups of eight rows, and `quarter` picks 16 of a row's values.
  __device__ __forceinline__ uint4 load(int offset, int quarter) const {
    return ptx::load_matrices((own_ ^ quarter * 2 * kChunkBytes) + offset);
  }

 private:
  __device__ OperandReader(ptx::SharedAddress tile, int row, int chunk)
      : own_(ptx::pinned(tile + tile_offset(row, chunk))) {}

  ptx::SharedAddress own_;
};

/// The same for ptx::mma_doubles(), whose two operands have one layout. A quarter is the chunks q and q + 4: with
/// neighbouring chunks, the swizzle would put two rows in the same banks.
class DoubleReader {
 public:
  __device__ static DoubleReader for_a(ptx::SharedAddress tile) { return DoubleReader(tile); }
  __device__ static DoubleReader for_b(ptx::SharedAddress tile) { return DoubleReader(tile); }

  __device__ __forceinline__ uint4 load(int offset, int quarter) const {
    const char* at = ptx::shared_memory() + ((own_ ^ quarter * kChunkBytes) + offset);
    const uint2 top = *reinterpret_cast<const uint2*>(at);
    const uint2 bottom = *reinterpret_cast<const uint2*>(at + 8 * kTileRowBytes);
    return {top.x, top.y, bottom.x, bottom.y};
  }

 private:
  __device__ explicit DoubleReader(ptx::SharedAddress tile)
      : own_(ptx::pinned(tile - ptx::shared_base() + tile_offset(lane_index() / 4, lane_index() / 2 % 2 * 4) +
                         lane_index() % 2 * 8)) {}

  std::uint32_t own_;
};

}  // namespace unspool::gpu
