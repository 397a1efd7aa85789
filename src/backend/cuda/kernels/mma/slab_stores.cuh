#pragma once

// The two commonest epilogues of a tiled product, without the branches of the general ones. Tensor cores idle during an
// epilogue, and a branch for each value keeps the values' latencies from overlapping.

#include "backend/cuda/kernels/activation.cuh"
#include "unspool/gpu/gemm/slab.cuh"

namespace unspool::cuda {

/// Stores a lane's four columns of a slab's first `rows` rows, plus the bias: as they are, or as two gates with SiLU
/// and their partners. `to` is where they go in the first row.
template <bool kSwiglu, class A, int kColumns>
__device__ __forceinline__ void store_slab(const gpu::Slab<kColumns>& slab, int rows, float4 bias, A* to, int stride) {
  constexpr int kRowStep = gpu::kWarpSize * 4 / kColumns;
  constexpr int kInFlight = kColumns >= 32 ? 4 : 2;
  const int column = gpu::lane_index() * 4 % kColumns;
#pragma unroll 1
  for (int row = gpu::lane_index() * 4 / kColumns; row < rows; row += kInFlight * kRowStep) {
    float4 values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float4 y = slab.four(row + i * kRowStep, column) + bias;
      values[i] = kSwiglu ? float4{silu(y.x) * y.y, silu(y.z) * y.w, 0, 0} : y;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (row + i * kRowStep >= rows) continue;
      A* in_row = row_of(to, row + i * kRowStep, stride);
      if constexpr (kSwiglu) {
        store2(in_row, values[i].x, values[i].y);
      } else {
        store4(in_row, values[i]);
      }
    }
  }
}

}  // namespace unspool::cuda
