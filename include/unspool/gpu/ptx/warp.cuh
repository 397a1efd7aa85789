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

/// Bit i says that lane i's word has the same lowest byte. Eight votes take less time than one match instruction, whose
/// time grows with the number of different words.
__device__ __forceinline__ std::uint32_t match_byte(std::uint32_t word) {
  std::uint32_t peers = ~0U;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) {
    std::uint32_t agree;
    asm volatile(
        "{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
        "  vote.sync.ballot.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
        : "=r"(agree)
        : "r"(word), "r"(1U << bit));
    peers &= agree;
  }
  return peers;
}

/// The lowest `distance` lanes get their own word back.
__device__ __forceinline__ std::uint32_t shuffle_up(std::uint32_t word, int distance) {
  return __shfl_up_sync(~0U, word, distance);
}

}  // namespace unspool::gpu::ptx
