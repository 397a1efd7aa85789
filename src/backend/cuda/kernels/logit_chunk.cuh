#pragma once

#include "backend/cuda/kernels/select.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/block/collectives.cuh"

namespace unspool::cuda {

inline constexpr int kHistogramBins = 2048;

/// A thread's share of a row of logits. Every selection kernel has a block for each chunk of each row, so that one row
/// occupies the card, and the last block to finish a row merges the chunks' results in a fixed order.
struct LogitChunk {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * gpu::kWarpSize;
  static constexpr int kEach = 8;
  static constexpr int kTokens = kThreads * kEach;

  static dim3 grid(const SelectParams& p) {
    return {static_cast<unsigned>(divide_up(p.vocabulary, kTokens)), static_cast<unsigned>(p.pick_count)};
  }
  __device__ static int row() { return static_cast<int>(blockIdx.y); }
  __device__ static int chunks() { return static_cast<int>(gridDim.x); }
  __device__ static const float* logits(const SelectParams& p) { return row_of(p.logits, row(), padded(p.vocabulary)); }
  __device__ static int token(int i) {
    return static_cast<int>(blockIdx.x) * kTokens + i * kThreads + gpu::thread_index();
  }
  __device__ static bool finished_row(const SelectParams& p) {
    return gpu::arrive_last(p.scratch.arrivals + row(), chunks());
  }

  /// Tokens from `limit` on read as -infinity.
  __device__ LogitChunk(const SelectParams& p, int limit) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) values[i] = token(i) < limit ? logits(p)[token(i)] : -INFINITY;
  }

  float values[kEach];
};

/// An integer that orders as the float does, with the two zeros equal.
__device__ __forceinline__ std::uint32_t ordered_key(float value) {
  const std::uint32_t bits = __float_as_uint(value + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

}  // namespace unspool::cuda
