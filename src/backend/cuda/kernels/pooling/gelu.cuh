#pragma once

#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

/// GELU within 1e-6, in a third of the instructions that erff() takes. It is max(x, 0) - |x| * Q(|x|), where Q is the
/// normal distribution's tail, whose logarithm a polynomial follows closely.
__device__ __forceinline__ float short_gelu(float x) {
  const float size = fabsf(x);
  float power = fmaf(-4.9160968e-4F, size, 7.2238753e-3F);
  power = fmaf(power, size, -5.2209444e-2F);
  power = fmaf(power, size, -0.45953181F);
  power = fmaf(power, size, -1.1510228F);
  return fmaf(-size, ptx::fast_exp2(fmaf(power, size, -1)), fmaxf(x, 0));
}

__device__ __forceinline__ float4 short_gelu(float4 x) {
  return {short_gelu(x.x), short_gelu(x.y), short_gelu(x.z), short_gelu(x.w)};
}

}  // namespace unspool::cuda
