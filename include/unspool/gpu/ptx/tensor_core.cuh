#pragma once

// Warp-wide matrix instructions, from capability 7.5 for f16 and int8, and from 8.0 for bf16 and doubles. In an 8x8
// matrix of 16-bit values, lane l holds columns 2 * (l % 4) and the next of row l / 4.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/half.h"
#include "unspool/gpu/ptx/grid.cuh"

namespace unspool::gpu::ptx {

/// Ends the kernel with an error where its target has no mma() for T. That leaves the rest of it out of the build.
template <class T>
__device__ __forceinline__ void require_mma() {
#if __CUDA_ARCH__ < 750
  __trap();
  __builtin_unreachable();
#elif __CUDA_ARCH__ < 800
  if (!std::is_same_v<T, F16> && !std::is_same_v<T, std::int8_t>) {
    __trap();
    __builtin_unreachable();
  }
#endif
}

/// Loads four 8x8 matrices from shared memory. Lane l gives the address of row l % 8 of matrix l / 8.
__device__ __forceinline__ uint4 load_matrices([[maybe_unused]] SharedAddress row) {
  uint4 m{};
#if __CUDA_ARCH__ >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(row)
               : "memory");
#endif
  return m;
}

/// The same, with each matrix transposed.
__device__ __forceinline__ uint4 load_matrices_transposed([[maybe_unused]] SharedAddress row) {
  uint4 m{};
#if __CUDA_ARCH__ >= 750
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(row)
               : "memory");
#endif
  return m;
}

/// sum[16, 8] += a[16, 16] * b[8, 16]^T. The matrices of `a` are top left, bottom left, top right and bottom right;
/// those of `b` are left and right. A lane's `sum` is its two columns of the top half, then of the bottom half.
template <class T>
__device__ __forceinline__ void mma([[maybe_unused]] float4& sum, [[maybe_unused]] uint4 a, [[maybe_unused]] uint2 b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, F16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
#elif __CUDA_ARCH__ >= 750
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

/// mma() for int8 values, two in the place of each 16-bit one. `sum` has four ints, which wrap.
template <class Piece>
__device__ __forceinline__ void mma_bytes([[maybe_unused]] Piece& sum, [[maybe_unused]] uint4 a,
                                          [[maybe_unused]] uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sum.x), "+r"(sum.y), "+r"(sum.z), "+r"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#elif __CUDA_ARCH__ >= 750
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%4}, {%8}, {%0,%1};"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%5}, {%8}, {%2,%3};"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%6}, {%9}, {%0,%1};"
      "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%2,%3}, {%7}, {%9}, {%2,%3};"
      : "+r"(sum.x), "+r"(sum.y), "+r"(sum.z), "+r"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

/// sum[16, 8] += a[16, 4] * b[8, 4]^T in doubles. Lane l gives column l % 4 of row l / 4, each value as two words: of
/// the top and then the bottom half of `a`, and of `b`. `sum` is laid out as for mma().
template <class Piece>
__device__ __forceinline__ void mma_doubles([[maybe_unused]] Piece& sum, [[maybe_unused]] uint4 a,
                                            [[maybe_unused]] uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("{ .reg .b64 top, bottom, b; mov.b64 top, {%4,%5}; mov.b64 bottom, {%6,%7}; mov.b64 b, {%8,%9};"
#if __CUDA_ARCH__ >= 900
      "  mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {top,bottom}, {b}, {%0,%1,%2,%3}; }"
#else
      "  mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {top}, {b}, {%0,%1};"
      "  mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2,%3}, {bottom}, {b}, {%2,%3}; }"
#endif
      : "+d"(sum.x), "+d"(sum.y), "+d"(sum.z), "+d"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
#endif
}

}  // namespace unspool::gpu::ptx
