#pragma once

// Writes and reads the values of a KV cache, which may be FP8. Those have no scale, and saturate at 448.

#include "backend/cuda/kernels/types.h"
#include "backend/cuda/kernels/vector.cuh"
#include "base/quant/e4m3.h"

namespace unspool::cuda {

/// Writes four values of a token. `in_page` is where those of a page's first token lie. T is the stored format.
template <class T>
__device__ __forceinline__ void store_in_cache(const KvCacheLayer& cache, int page, int position, int in_page,
                                               float4 values) {
  const std::int64_t at = page * cache.page_values + (in_page + (position & (kPageTokens - 1)) * cache.head_size);
  if (!cache.is_fp8) return store4(static_cast<T*>(cache.data) + at, values);
  // A loop, because this is in every product's kernel, whose code must stay short.
  std::uint32_t codes = 0;
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
    codes = codes << 8 | quant::e4m3_code(values.w);
    values = {0, values.x, values.y, values.z};
  }
  *reinterpret_cast<std::uint32_t*>(static_cast<E4M3*>(cache.data) + at) = codes;
}

__device__ __forceinline__ float4 unpack_e4m3(std::uint32_t codes) {
  return {quant::e4m3_value(codes), quant::e4m3_value(codes >> 8), quant::e4m3_value(codes >> 16),
          quant::e4m3_value(codes >> 24)};
}

/// Turns the 16 codes that a place of 32 bytes starts with into T, exactly. One NaN makes a NaN of the first too.
template <class T>
__device__ __forceinline__ void widen_e4m3(char* place) {
  constexpr bool kIsF16 = std::is_same_v<T, gpu::F16>;
  constexpr int kShift = kIsF16 ? 1 : 4;
  // As the end of T's exponent and the start of its mantissa, a code is so many times too small: 2^8, or 2^120.
  constexpr std::uint32_t kFactors = kIsF16 ? 0x5c005c00 : 0x7b807b80;
  constexpr std::uint32_t kSigns = 0x80008000;
  const auto pair = [](std::uint32_t four, int which) {
    const std::uint32_t tops = __byte_perm(four, 0, which == 0 ? 0x1404 : 0x3424);
    return ptx::multiply_add_pairs<T>(ptx::mask_or(tops >> kShift, 0x7f007f00 >> kShift, tops & kSigns), kFactors,
                                      kSigns);
  };
  const auto carries = [](std::uint32_t four) { return (four & 0x7f7f7f7f) + 0x01010101; };
  auto* halves = reinterpret_cast<uint4*>(place);
  const uint4 codes = halves[0];
  const bool has_nan = ((carries(codes.x) | carries(codes.y) | carries(codes.z) | carries(codes.w)) & 0x80808080) != 0;
  halves[0] = {has_nan ? ~kSigns : pair(codes.x, 0), pair(codes.x, 1), pair(codes.y, 0), pair(codes.y, 1)};
  halves[1] = {pair(codes.z, 0), pair(codes.z, 1), pair(codes.w, 0), pair(codes.w, 1)};
}

}  // namespace unspool::cuda
