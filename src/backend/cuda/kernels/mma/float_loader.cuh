#pragma once

#include "backend/cuda/kernels/packed_matrix.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"

namespace unspool::cuda::mma {

/// Feeds gpu::mma::main_loop() from a 16-bit weight.
template <class Shape>
__device__ gpu::mma::TileLoader<Shape::kColumns> weight_loader(const PackedMatrix& weight, int first_panel,
                                                               int first_step) {
  constexpr int kTileBytes = PackedMatrix::kTileValues * 2;
  const int offset = gpu::thread_index() * gpu::kChunkBytes;
  return {gpu::ptx::pinned(reinterpret_cast<const char*>(weight.tile<std::uint16_t>(first_panel, first_step)) + offset),
          std::int64_t{weight.steps()} * kTileBytes, kTileBytes, offset, weight.panels() - first_panel};
}

}  // namespace unspool::cuda::mma
