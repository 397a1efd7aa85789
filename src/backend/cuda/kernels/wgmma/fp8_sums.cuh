#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda::wgmma {

/// Adds the sums of 128 columns to the totals. Both FP8 kernels use it, so that they give the same bits.
__device__ __forceinline__ float4 add_block(float4 totals, float4 sums, float4 scales) {
  return {fmaf(sums.x, scales.x, totals.x), fmaf(sums.y, scales.y, totals.y), fmaf(sums.z, scales.z, totals.z),
          fmaf(sums.w, scales.w, totals.w)};
}

}  // namespace unspool::cuda::wgmma
