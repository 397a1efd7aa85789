#pragma once

// Arithmetic on four values at a time.

#include "unspool/gpu/gemm/chunk.cuh"

namespace unspool::cuda {

namespace ptx = gpu::ptx;
using gpu::Chunk;
using gpu::store2;
using gpu::store4;

inline constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ __forceinline__ float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ __forceinline__ float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }

/// sum + a . b, term by term in order.
__device__ __forceinline__ float add_dot(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

__device__ __forceinline__ float4 add_scaled(float4 sum, float4 values, float scale) {
  return {fmaf(values.x, scale, sum.x), fmaf(values.y, scale, sum.y), fmaf(values.z, scale, sum.z),
          fmaf(values.w, scale, sum.w)};
}

__device__ __forceinline__ float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }

template <class T>
__device__ __forceinline__ float4 unpack4(uint2 pairs) {
  const float2 low = ptx::unpack<T>(pairs.x);
  const float2 high = ptx::unpack<T>(pairs.y);
  return {low.x, low.y, high.x, high.y};
}

template <class T>
__device__ __forceinline__ float4 load4(const T* from) {
  return unpack4<T>(*reinterpret_cast<const uint2*>(from));
}

/// As ptx::load_input().
template <class T>
__device__ __forceinline__ float4 load_input4(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return ptx::load_input(reinterpret_cast<const float4*>(from));
  } else {
    return unpack4<T>(ptx::load_input(reinterpret_cast<const uint2*>(from)));
  }
}

/// One value of any format, with any alignment.
template <class T>
__device__ __forceinline__ float load1(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return *from;
  } else {
    return ptx::unpack<T>(*reinterpret_cast<const std::uint16_t*>(from)).x;
  }
}

template <class T>
__device__ __forceinline__ void store1(T* to, float value) {
  if constexpr (std::is_same_v<T, float>) {
    *to = value;
  } else {
    *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(ptx::pack<T>(value, 0));
  }
}

/// Where a row of a row-major matrix starts.
template <class T>
__device__ __forceinline__ T* row_of(T* matrix, int row, int stride) {
  return matrix + std::int64_t{row} * stride;
}

}  // namespace unspool::cuda
