#pragma once

// Floats as integers that order as they do, and sums of exponentials.

#include <cfloat>

#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu::sampling {

inline constexpr float kLog2E = 1.44269504F;

/// The two zeros are equal.
__device__ __forceinline__ std::uint32_t ordered(float value) {
  const std::uint32_t bits = __float_as_uint(value + 0.0F);
  return bits ^ (static_cast<std::uint32_t>(static_cast<int>(bits) >> 31) | 0x80000000);
}

__device__ __forceinline__ float from_ordered(std::uint32_t bits) {
  return __uint_as_float(bits >> 31 != 0 ? bits ^ 0x80000000 : ~bits);
}

__device__ __forceinline__ float warp_largest(float value) { return from_ordered(ptx::warp_max(ordered(value))); }

/// A value and an index. The larger key has the larger value, or else the lower index. 0 is below every key.
using Key = unsigned long long;

__device__ __forceinline__ Key key_of(float value, int index) {
  return Key{ordered(value)} << 32 | ~static_cast<std::uint32_t>(index);
}
__device__ __forceinline__ float value_of(Key key) { return from_ordered(static_cast<std::uint32_t>(key >> 32)); }
__device__ __forceinline__ int index_of(Key key) { return static_cast<int>(~static_cast<std::uint32_t>(key)); }

__device__ __forceinline__ Key warp_best(Key key) {
  const auto high = static_cast<std::uint32_t>(key >> 32);
  const std::uint32_t best = ptx::warp_max(high);
  return Key{best} << 32 | ptx::warp_max(high == best ? static_cast<std::uint32_t>(key) : 0);
}

/// A sum of exponentials, as exp(peak) * sum. A NaN or +infinity among the terms makes the sum NaN.
struct Mass {
  float peak = -FLT_MAX;
  float sum = 0;

  __device__ float sum_below(float higher) const { return sum * ptx::fast_exp2((peak - higher) * kLog2E); }

  __device__ Mass with(Mass other) const {
    const float higher = fmaxf(peak, other.peak);
    return {higher, sum_below(higher) + other.sum_below(higher)};
  }

  __device__ Mass across_warp() const {
    const float highest = warp_largest(peak);
    return {highest, warp_reduce(sum_below(highest), Sum{})};
  }
};

}  // namespace unspool::gpu::sampling
