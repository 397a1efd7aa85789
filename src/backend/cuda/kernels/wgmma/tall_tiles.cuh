#pragma once

// What the GEMMs on gpu/gemm/wgmma_main_loop.cuh share, whose tiles have 128 rows.

#include "backend/cuda/kernels/mma/slab_epilogue.cuh"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "backend/cuda/kernels/wgmma/operand_maps.cuh"
#include "unspool/gpu/gemm/wgmma_main_loop.cuh"

namespace unspool::cuda::wgmma {

using gpu::wgmma::Consumer;
using gpu::wgmma::Tile;
using TallSlab = gpu::Slab<64>;
static_assert(gpu::wgmma::kRows == Tiling::kTallRows);

template <int kColumns>
using TallShape = gpu::wgmma::BlockShape<kColumns, kColumns == 128 ? 6 : 4, TallSlab::kBytes>;

/// A weight's box is half of a tile's columns.
template <class Shape>
inline constexpr int kHalfPanels = Shape::kColumns / 2 / PackedMatrix::kPanelRows;

/// The producer calls this for each step. Over a tile's last steps it brings the addends into the L2 cache: all blocks
/// reach their epilogues at once, and would wait for memory while the tensor cores idle.
template <class Shape>
__device__ __forceinline__ void prefetch_addends(const LinearParams& p, const Tile& tile, int steps_left) {
  constexpr int kRowsEach = 8;
  const LinearOutput& out = p.output;
  const int first = tile.row + (steps_left - 1) * kRowsEach;
  const int end = min(first + kRowsEach, min(p.rows, tile.row + Tiling::kTallRows));
  if (out.addend == nullptr) return;
  const int bytes = min(Shape::kColumns, p.weight.rows - tile.column) * static_cast<int>(sizeof(float));
#pragma unroll 1
  for (int row = first; row < end; ++row) {
    ptx::prefetch_range(row_of(out.addend, row, out.stride) + out.first_column + tile.column, bytes);
  }
}

/// A warp's epilogue. Each batch has `p.rows` rows of its own in the output.
template <class T, int kPieces>
__device__ __forceinline__ void finish_tile(const LinearParams& p, const Tile& tile, const float4 (&sums)[kPieces],
                                            const Consumer& consumer) {
  if (tile.row >= p.rows) return;
  const TallSlab slab(consumer.staging.pointer);
#pragma unroll 1
  for (int index = 0; index < 8 * kPieces / TallSlab::kColumns; ++index) {
    slab.fill(sums, index);
    finish_slab<T>(p, tile.batch * p.rows + tile.row, (tile.batch + 1) * p.rows,
                   tile.column + index * TallSlab::kColumns, slab);
  }
}

}  // namespace unspool::cuda::wgmma
