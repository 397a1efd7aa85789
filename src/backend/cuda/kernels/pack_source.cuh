#pragma once

#include "backend/cuda/kernels/pack.h"
#include "backend/cuda/kernels/vector.cuh"
#include "backend/sampling/noise.h"

namespace unspool::cuda {

/// One value of a source of floats, or 0 beyond its edge.
__device__ inline float source_value(const PackParams& p, int row, int column) {
  if (row >= p.source_rows || column >= p.source_columns) return 0;
  const std::int64_t index = std::int64_t{row} * p.source_columns + column;
  const auto* halves = static_cast<const std::uint16_t*>(p.values);
  switch (p.source) {
    case PackParams::Source::kF32: return static_cast<const float*>(p.values)[index];
    case PackParams::Source::kF16: return ptx::unpack<gpu::F16>(halves[index]).x;
    case PackParams::Source::kBF16: return ptx::unpack<gpu::BF16>(halves[index]).x;
    default: return p.centre + p.spread * (static_cast<float>(random_bits(p.seed, index) >> 40) * 0x1p-23F - 1);
  }
}

/// Sets `overflowed` where a finite value does not fit in T.
template <class T>
__device__ void store_checked(T* to, float low, float high, int* overflowed) {
  store2(to, low, high);
  if constexpr (sizeof(T) == 2) {
    const float2 rounded = ptx::unpack<T>(ptx::pack<T>(low, high));
    if ((isinf(rounded.x) && !isinf(low)) || (isinf(rounded.y) && !isinf(high))) *overflowed = 1;
  }
}

}  // namespace unspool::cuda
