#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/gemm/tile.cuh"

namespace unspool::cuda {

static_assert(kPadding == gpu::kTileDepth);

/// Where, in values, a tile keeps eight consecutive values of a row.
__device__ __forceinline__ int chunk_in_tile(int row, int chunk) { return gpu::tile_offset(row, chunk) / 2; }

/// The eight values of a row from column 8 * chunk on.
template <class T>
__device__ __forceinline__ T* packed_chunk(const PackedMatrix& matrix, int row, int chunk) {
  return matrix.tile<T>(row / PackedMatrix::kPanelRows, chunk / gpu::kChunksInRow) +
         chunk_in_tile(row % PackedMatrix::kPanelRows, chunk % gpu::kChunksInRow);
}

}  // namespace unspool::cuda
