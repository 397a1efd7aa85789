#pragma once

// All 32 lanes of a one-dimensional block's warp call each function together. T is trivially copyable. `combine`
// is associative, and gets the lower lanes' value on the left.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "unspool/gpu/operators.h"
#include "unspool/gpu/ptx/ptx.cuh"

namespace unspool::gpu {

inline constexpr int kWarpSize = 32;

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

template <class T, class Shuffle>
__device__ __forceinline__ T shuffle_words(T value, Shuffle shuffle) {
  static_assert(std::is_trivially_copyable_v<T>);
  // By index: nvcc unrolls a range loop too late to keep the words in registers.
  constexpr int kWords = (sizeof(T) + 3) / 4;
  std::uint32_t words[kWords] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (int i = 0; i < kWords; ++i) words[i] = shuffle(words[i]);  // NOLINT(modernize-loop-convert)
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

template <class T>
__device__ __forceinline__ T value_of_lane(T value, int lane) {
  return shuffle_words(value, [lane](std::uint32_t word) { return ptx::shuffle(word, lane); });
}

/// The lowest `distance` lanes get their own value back.
template <class T>
__device__ __forceinline__ T value_below(T value, int distance = 1) {
  return shuffle_words(value, [distance](std::uint32_t word) { return ptx::shuffle_up(word, distance); });
}

/// Reduces each aligned group of kLanes lanes, in a fixed order, and gives every lane its group's result.
template <int kLanes = kWarpSize, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  constexpr bool kCommutes = std::is_arithmetic_v<T> && (std::is_same_v<Combine, Sum> || std::is_same_v<Combine, Max>);
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) {
    const T other = shuffle_words(value, [mask](std::uint32_t word) { return ptx::shuffle_xor(word, mask); });
    // Copies, since choosing between references would put both values in local memory.
    T right = other;
    if (!kCommutes && (lane_index() & mask) != 0) {
      right = value;
      value = other;
    }
    value = combine(value, right);
  }
  return value;
}

/// Gives each lane the combination of the values up to and including its own.
template <class T, class Combine>
__device__ __forceinline__ T warp_inclusive_scan(T value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T below = value_below(value, distance);
    if (lane_index() >= distance) value = combine(below, value);
  }
  return value;
}

/// Gives each lane the combination of `initial` and the values before its own.
template <class T, class Combine>
__device__ __forceinline__ T warp_exclusive_scan(T value, T initial, Combine combine) {
  const T below = value_below(warp_inclusive_scan(value, combine));
  return lane_index() == 0 ? initial : combine(initial, below);
}

}  // namespace unspool::gpu
