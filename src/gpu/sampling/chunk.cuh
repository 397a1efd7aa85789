#pragma once

#include "gpu/sampling/block.cuh"
#include "gpu/sampling/ranking.cuh"

namespace unspool::gpu::sampling {

__device__ __forceinline__ const char* row_logits(const Logits& logits) {
  const int bytes = logits.type == LogitType::kF32 ? 4 : 2;
  return static_cast<const char*>(logits.values) + row_index() * logits.shape.row_stride * bytes;
}

__device__ __forceinline__ float2 widen(LogitType type, std::uint32_t pair) {
  return type == LogitType::kF16 ? ptx::unpack<F16>(pair) : ptx::unpack<BF16>(pair);
}

/// The model's own, in the block's row.
__device__ __forceinline__ float logit_at(const Logits& logits, int token) {
  if (logits.type == LogitType::kF32)
    return ptx::load_input(reinterpret_cast<const float*>(row_logits(logits)) + token);
  return widen(logits.type, ptx::load_input(reinterpret_cast<const std::uint16_t*>(row_logits(logits)) + token)).x;
}

/// A thread's share of a chunk of the block's row: runs of four tokens, in rising order.
struct Chunk {
  static constexpr int kEach = kChunkTokens / kThreads;
  static constexpr int kRun = 4;
  static constexpr int kRuns = kEach / kRun;

  /// Tokens beyond the vocabulary read as -infinity.
  __device__ __forceinline__ Chunk(const Logits& logits, int index) : first(index * kChunkTokens) {
    const char* row = row_logits(logits);
    const auto vocabulary = static_cast<int>(logits.shape.vocabulary);
    const bool in_runs = reinterpret_cast<std::uintptr_t>(row) % 16 == 0 && first + kChunkTokens <= vocabulary;
    if (logits.type == LogitType::kF32) {
      const float* from = reinterpret_cast<const float*>(row) + token(0);
      if (in_runs) {
#pragma unroll
        for (int i = 0; i < kEach; i += kRun) {
          const float4 run = ptx::load_input(reinterpret_cast<const float4*>(from + step(i)));
          set_run(i, {run.x, run.y}, {run.z, run.w});
        }
      } else {
#pragma unroll
        for (int i = 0; i < kEach; ++i) values[i] = token(i) < vocabulary ? ptx::load_input(from + step(i)) : -INFINITY;
      }
      return;
    }
    const std::uint16_t* from = reinterpret_cast<const std::uint16_t*>(row) + token(0);
    uint2 runs[kRuns];
    if (in_runs) {
#pragma unroll
      for (int i = 0; i < kEach; i += kRun)
        runs[i / kRun] = ptx::load_input(reinterpret_cast<const uint2*>(from + step(i)));
    } else {
      const std::uint32_t minus_infinity = logits.type == LogitType::kF16 ? 0xfc00 : 0xff80;
      const auto at = [&](int i) { return token(i) < vocabulary ? ptx::load_input(from + step(i)) : minus_infinity; };
#pragma unroll
      for (int i = 0; i < kEach; i += kRun) runs[i / kRun] = {at(i) | at(i + 1) << 16, at(i + 2) | at(i + 3) << 16};
    }
#pragma unroll
    for (int i = 0; i < kEach; i += kRun) {
      set_run(i, widen(logits.type, runs[i / kRun].x), widen(logits.type, runs[i / kRun].y));
    }
  }

  /// From the thread's first token to its i-th.
  __device__ static constexpr int step(int i) { return i / kRun * kRun * kThreads + i % kRun; }
  /// The place of the thread's i-th token in the chunk.
  __device__ static int place(int i) { return kRun * thread_index() + step(i); }
  __device__ int token(int i) const { return first + place(i); }

  /// Bit i is for the thread's i-th token.
  __device__ __forceinline__ void ban(unsigned bits) {
    if (bits == 0) return;
#pragma unroll
    for (int i = 0; i < kEach; ++i) values[i] = (bits >> i & 1) != 0 ? -INFINITY : values[i];
  }

  /// The bit for a token of this chunk, in the thread that holds it, and otherwise 0.
  __device__ unsigned bit_of(int token) const {
    const unsigned run = static_cast<unsigned>(token - first) / kRun;
    return run % kThreads == threadIdx.x ? 1U << (run / kThreads * kRun + token % kRun) : 0;
  }

  __device__ bool holds(int token) const { return static_cast<unsigned>(token) - first < kChunkTokens; }

  __device__ __forceinline__ void store(float* row) const {
#pragma unroll
    for (int i = 0; i < kEach; i += kRun) {
      *reinterpret_cast<float4*>(row + token(i)) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
    }
  }

  __device__ __forceinline__ void ban_from(int limit) {
    if (first + kChunkTokens <= limit) return;
#pragma unroll
    for (int i = 0; i < kEach; ++i) values[i] = token(i) < limit ? values[i] : -INFINITY;
  }

  __device__ __forceinline__ float largest() const {
    float most = -INFINITY;
    for_each(values, [&](float value) { most = fmaxf(most, value); });
    return most;
  }

  __device__ __forceinline__ Key best() const {
    const float most = largest();
    int at = 0;
#pragma unroll
    for (int i = kEach - 1; i >= 0; --i) at = values[i] == most ? step(i) : at;
    return key_of(most, token(0) + at);
  }

  __device__ __forceinline__ bool has_candidate_below(int limit) const {
    if (first + kChunkTokens <= limit) return largest() > -INFINITY;
    bool any = false;
#pragma unroll
    for (int i = 0; i < kEach; ++i) any |= token(i) < limit && values[i] > -INFINITY;
    return any;
  }

  /// Of all of the warp's values.
  __device__ __forceinline__ Mass warp_mass() const {
    const float peak = warp_largest(fmaxf(largest(), -FLT_MAX));
    float sum = 0;
    for_each(values, [&](float value) { sum += ptx::fast_exp2((value - peak) * kLog2E); });
    return {peak, warp_reduce(sum, Sum{})};
  }

  int first;
  float values[kEach];

 private:
  __device__ __forceinline__ void set_run(int i, float2 low, float2 high) {
    values[i] = low.x;
    values[i + 1] = low.y;
    values[i + 2] = high.x;
    values[i + 3] = high.y;
  }
};

}  // namespace unspool::gpu::sampling
