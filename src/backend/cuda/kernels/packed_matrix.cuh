#pragma once

#include "backend/cuda/kernels/types.h"
#include "gpu/gemm/tile.cuh"

namespace unspool::cuda {

static_assert(kPadding == gpu::kTileDepth);
static_assert(PackedMatrix::kTileBytes == PackedMatrix::kPanelRows * gpu::kTileRowBytes);

/// The eight values of a row from column 8 * chunk on.
__device__ __forceinline__ uint4* packed_chunk(const PackedMatrix& matrix, int row, int chunk) {
  char* tile = matrix.tile(row / PackedMatrix::kPanelRows, chunk / gpu::kChunksInRow);
  return reinterpret_cast<uint4*>(tile + gpu::tile_offset(row % PackedMatrix::kPanelRows, chunk % gpu::kChunksInRow));
}

}  // namespace unspool::cuda
