#pragma once

// Several consecutive values at a time, between fp32 registers and memory in fp32 or in 16 bits.

#include <type_traits>

#include "unspool/gpu/ptx/ptx.cuh"

namespace unspool::gpu {

template <class T>
__device__ __forceinline__ void store2(T* to, float first, float second) {
  if constexpr (std::is_same_v<T, float>) {
    *reinterpret_cast<float2*>(to) = {first, second};
  } else {
    *reinterpret_cast<std::uint32_t*>(to) = ptx::pack<T>(first, second);
  }
}

template <class T>
__device__ __forceinline__ void store4(T* to, float4 values) {
  if constexpr (std::is_same_v<T, float>) {
    *reinterpret_cast<float4*>(to) = values;
  } else {
    *reinterpret_cast<uint2*>(to) = {ptx::pack<T>(values.x, values.y), ptx::pack<T>(values.z, values.w)};
  }
}

/// Eight values as they lie in memory. They are widened only when used, so a load can be in flight meanwhile.
template <class T>
struct Chunk {
  static constexpr int kWords = sizeof(T) / 2;

  /// For what no recent kernel wrote, and a block reads once.
  __device__ __forceinline__ static Chunk of_weight(const T* from) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < kWords; ++i) chunk.words[i] = ptx::load_constant(reinterpret_cast<const uint4*>(from) + i);
    return chunk;
  }

  /// For what an earlier kernel wrote.
  __device__ __forceinline__ static Chunk of_input(const T* from) {
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < kWords; ++i) chunk.words[i] = ptx::load_input(reinterpret_cast<const uint4*>(from) + i);
    return chunk;
  }

  /// The first four values for 0, and the last four for 1.
  __device__ __forceinline__ float4 half(int which) const {
    if constexpr (std::is_same_v<T, float>) {
      const uint4 bits = which == 0 ? words[0] : words[1];
      return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z), __uint_as_float(bits.w)};
    } else {
      const float2 first = ptx::unpack<T>(which == 0 ? words[0].x : words[0].z);
      const float2 second = ptx::unpack<T>(which == 0 ? words[0].y : words[0].w);
      return {first.x, first.y, second.x, second.y};
    }
  }

  uint4 words[kWords];
};

}  // namespace unspool::gpu
