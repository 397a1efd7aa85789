#pragma once

// All 32 lanes of a one-dimensional block's warp call each function together. T is trivially copyable and a whole
// number of 32-bit words.

#include <cstdint>
#include <cstring>

#include "unspool/gpu/ptx/ptx.cuh"

namespace unspool::gpu {

inline constexpr int kWarpSize = 32;

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

struct Sum {
  template <class T>
  __device__ T operator()(T left, T right) const {
    return left + right;
  }
};

struct Max {
  __device__ float operator()(float left, float right) const { return fmaxf(left, right); }
};

template <class T, class Shuffle>
__device__ __forceinline__ T shuffle_words(T value, Shuffle shuffle) {
  static_assert(sizeof(T) % 4 == 0);
  std::uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (std::uint32_t& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// Reduces each aligned group of kLanes lanes, in a fixed order, and gives every lane its group's result. `combine` is
/// commutative.
template <int kLanes = kWarpSize, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) {
    value = combine(value, shuffle_words(value, [mask](std::uint32_t word) { return ptx::shuffle_xor(word, mask); }));
  }
  return value;
}

/// Gives each lane the combination of the values up to and including its own.
template <class T, class Combine>
__device__ __forceinline__ T warp_inclusive_scan(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T below = shuffle_words(value, [distance](std::uint32_t word) { return ptx::shuffle_up(word, distance); });
    if (lane_index() >= distance) value = combine(below, value);
  }
  return value;
}

}  // namespace unspool::gpu
