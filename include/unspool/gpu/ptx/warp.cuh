#pragma once

// All 32 lanes call each of these together.

#include <cstdint>

namespace unspool::gpu::ptx {

__device__ __forceinline__ void sync_warp() { __syncwarp(); }

__device__ __forceinline__ std::uint32_t shuffle_xor(std::uint32_t word, int mask) {
  return __shfl_xor_sync(~0U, word, mask);
}

__device__ __forceinline__ std::uint32_t shuffle(std::uint32_t word, int lane) { return __shfl_sync(~0U, word, lane); }

/// Bit i is lane i's vote.
__device__ __forceinline__ std::uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }

__device__ __forceinline__ std::uint32_t warp_max(std::uint32_t word) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, word);
#else
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) word = max(word, shuffle_xor(word, mask));
  return word;
#endif
}

/// Bit i says that lane i's word has the same lowest byte. Eight votes take less time than one match instruction, whose
/// time grows with the number of different words.
__device__ __forceinline__ std::uint32_t match_byte(std::uint32_t word) {
  // From Volta on the logic unit limits the speed, so the multiplier does the inverting: ~x is x * -1 + -1. The
  // assembler must not see that this is -1.
  std::uint32_t minus_one;
  asm("{ .reg .b32 low, high; mov.u32 low, %%lanemask_le; mov.u32 high, %%lanemask_gt; or.b32 %0, low, high; }"
      : "=r"(minus_one));
  std::uint32_t agree[8];
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    asm volatile(
        "{ .reg .pred set; .reg .b32 own; and.b32 own, %1, %2; setp.ne.u32 set, own, 0;"
        "  vote.sync.ballot.b32 %0, set, 0xffffffff;"
#if __CUDA_ARCH__ >= 700
        "  @!set mad.lo.u32 %0, %0, %3, %3; }"
#else
        "  @!set not.b32 %0, %0; }"
#endif
        : "=r"(agree[bit])
        : "r"(word), "r"(1U << bit), "r"(minus_one));
  }
  const auto all = [](std::uint32_t a, std::uint32_t b, std::uint32_t c) {
    asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(a) : "r"(b), "r"(c));
    return a;
  };
  return all(all(agree[0], agree[1], agree[2]), all(agree[3], agree[4], agree[5]), agree[6]) & agree[7];
}

/// The lowest `distance` lanes get their own word back.
__device__ __forceinline__ std::uint32_t shuffle_up(std::uint32_t word, int distance) {
  return __shfl_up_sync(~0U, word, distance);
}

}  // namespace unspool::gpu::ptx
