#pragma once

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/half.h"

namespace unspool::gpu::ptx {

/// Rounds two floats to the nearest T, ties to even. `low` comes first in memory.
template <class T>
__device__ __forceinline__ std::uint32_t pack(float low, float high) {
  std::uint32_t pair;
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, F16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
#else
  if constexpr (std::is_same_v<T, F16>) {
    asm("{ .reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(pair)
        : "f"(low), "f"(high));
  } else {
    const auto round = [](float value) {
      const std::uint32_t bits = __float_as_uint(value);
      return isnan(value) ? 0x7fffU : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    pair = round(low) | round(high) << 16;
  }
#endif
  return pair;
}

template <class T>
__device__ __forceinline__ float2 unpack(std::uint32_t pair) {
  float2 values;
  if constexpr (std::is_same_v<T, F16>) {
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
  } else {
    values = {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
  return values;
}

/// a * b + c for each of a pair of T, rounded once. It needs what mma() needs for T.
template <class T>
__device__ __forceinline__ std::uint32_t multiply_add_pairs([[maybe_unused]] std::uint32_t a,
                                                            [[maybe_unused]] std::uint32_t b, std::uint32_t c) {
#if __CUDA_ARCH__ >= 750
  if constexpr (std::is_same_v<T, F16>) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(c) : "r"(a), "r"(b), "r"(c));
#endif
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, BF16>) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(c) : "r"(a), "r"(b), "r"(c));
#endif
  return c;
}

/// (bits & mask) | others in one instruction, where the compiler would spend two on two constants.
__device__ __forceinline__ std::uint32_t mask_or(std::uint32_t bits, std::uint32_t mask, std::uint32_t others) {
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(bits) : "r"(bits), "r"(mask), "r"(others));
  return bits;
}

/// The low half of a word for 0, or the high half for 1, in both halves.
__device__ __forceinline__ std::uint32_t repeat_half(std::uint32_t pair, int which) {
  if (which == 0) asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(pair));
  if (which != 0) asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(pair));
  return pair;
}

/// sum + the dot product of four signed bytes with four. It is one instruction from capability 6.1.
__device__ __forceinline__ int dot_bytes(std::uint32_t a, std::uint32_t b, int sum) {
#if __CUDA_ARCH__ >= 610
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
  for (int at = 0; at < 32; at += 8) sum += static_cast<std::int8_t>(a >> at) * static_cast<std::int8_t>(b >> at);
#endif
  return sum;
}

/// Ends the kernel with an error where dot_bytes() is not one instruction. That leaves the rest of it out of the build.
__device__ __forceinline__ void require_dp4a() {
#if __CUDA_ARCH__ < 610
  __trap();
  __builtin_unreachable();
#endif
}

/// Good to two units in the last place, and exact at 0 and -infinity.
__device__ __forceinline__ float fast_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

/// Off by less than 2^-22, or that share of the result where it is larger than 1.
__device__ __forceinline__ float fast_log2(float value) {
  float result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

/// Good to one unit in the last place.
__device__ __forceinline__ float fast_reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

}  // namespace unspool::gpu::ptx
