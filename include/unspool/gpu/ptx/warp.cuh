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

/// The lowest `distance` lanes get their own word back.
__device__ __forceinline__ std::uint32_t shuffle_up(std::uint32_t word, int distance) {
  return __shfl_up_sync(~0U, word, distance);
}

}  // namespace unspool::gpu::ptx
