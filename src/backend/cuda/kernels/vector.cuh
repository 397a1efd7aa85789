#pragma once

// Four consecutive values at a time.

#include "gpu/ptx/ptx.cuh"

namespace unspool::cuda {

namespace ptx = gpu::ptx;

inline constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ __forceinline__ float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ __forceinline__ float4 operator*(float4 a, float b) { return {a.x * b, a.y * b, a.z * b, a.w * b}; }

__device__ __forceinline__ float4 load4(const float* from) { return *reinterpret_cast<const float4*>(from); }
__device__ __forceinline__ void store4(float* to, float4 values) { *reinterpret_cast<float4*>(to) = values; }

template <class T>
__device__ __forceinline__ void store4_as(std::uint16_t* to, float4 values) {
  *reinterpret_cast<uint2*>(to) = {ptx::pack<T>(values.x, values.y), ptx::pack<T>(values.z, values.w)};
}

template <class T>
__device__ __forceinline__ float4 unpack4(std::uint32_t low, std::uint32_t high) {
  const float2 first = ptx::unpack<T>(low);
  const float2 second = ptx::unpack<T>(high);
  return {first.x, first.y, second.x, second.y};
}

/// Where a row of a row-major matrix starts.
template <class T>
__device__ __forceinline__ T* row_of(T* matrix, int row, int stride) {
  return matrix + std::int64_t{row} * stride;
}

}  // namespace unspool::cuda
