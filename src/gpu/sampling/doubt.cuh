#pragma once

// Where the best score of a draw belongs to a token in a doubtful bin, one block finds the exact thresholds.

#include "gpu/sampling/odds.cuh"
#include "gpu/sampling/rules.cuh"
#include "unspool/gpu/noise.h"

namespace unspool::gpu::sampling {

/// The token with the largest score is drawn.
__device__ __forceinline__ Key scored(const Row& row, float top, float value, int token) {
  return key_of((value - top) / row.temperature + gumbel_noise(row.key, token), token);
}

__device__ __forceinline__ float min_p_floor(const Row& row, float top) {
  return row.min_p > 0 ? top + row.temperature * logf(row.min_p) : -INFINITY;
}

struct DoubtMemory {
  SharedSums<kThreads> sums;
  unsigned long long reduced[2][kWarps];
  Amount goal;
  int part;
};

/// All of the block's threads use it together.
class Doubt {
 public:
  __device__ Doubt(const Job& job, const Row& row, Marks& marks, DoubtMemory& shared)
      : job_(job), row_(row), state_(row_state(job)), odds_(row, state_), marks_(marks), shared_(shared) {}

  /// The best score among the doubtful tokens that pass the filters, or 0.
  __device__ __forceinline__ Key resolve() const {
    const Cut& cut = state_.cut;
    Amount mass = cut.mass_before_k;
    Key best = 0;
#pragma unroll 1
    for (int filter = cut.k_bin != kNone ? 0 : 1; filter < (cut.top_p < 1 ? 2 : 1); ++filter) {
      const bool counts = filter == 0;
      const float floor = threshold(counts ? cut.k_bin : cut.first_doubtful, counts ? cut.k_bin : cut.last_doubtful,
                                    counts ? cut.k_left : share_of(mass, cut.top_p) - cut.mass_before_doubt, counts);
      const float drawn_floor = fmaxf(floor, min_p_floor(row_, state_.top));
      Amount passed = 0;
      best = 0;
      visit([&](float value, int token) {
        const int bin = odds_.bin(value);
        if (bin == cut.k_bin && value >= floor) passed += odds_.weight(value);
        if (bin >= cut.first_doubtful && value >= drawn_floor) best = max(best, scored(row_, state_.top, value, token));
      });
      __syncthreads();
      mass += block_reduce(passed, Sum{}, shared_.reduced[0]);
      best = block_reduce(best, Max{}, shared_.reduced[1]);
    }
    return best;
  }

 private:
  /// Shares out among the threads the tokens near the thresholds, and perhaps others that are in reach.
  template <class Visit>
  __device__ __forceinline__ void visit(Visit each) const {
    const int listed = ptx::load_coherent(&state_.listed);
    if (listed <= kMaxListed) {
#pragma unroll 1
      for (int i = thread_index(); i < listed; i += kThreads) {
        const Key key = ptx::load_coherent(row_keys(job_) + i);
        each(value_of(key), index_of(key));
      }
      return;
    }
#pragma unroll 1
    for (int index = 0; index < chunk_count(); ++index) {
      const Chunk chunk = ruled_chunk(job_, row_, index, marks_);
      // Registers cannot be indexed by a loop that is not unrolled.
#pragma unroll
      for (int i = 0; i < Chunk::kEach; ++i) marks_.words[Chunk::place(i)] = __float_as_uint(chunk.values[i]);
#pragma unroll 1
      for (int i = 0; i < Chunk::kEach; ++i) {
        const float value = __uint_as_float(marks_.words[Chunk::place(i)]);
        if (odds_.in_reach(value)) each(value, chunk.token(i));
      }
    }
  }

  /// The value in these bins at which the count or the mass, summed from the top, reaches the goal. The first round
  /// finds the range of the values, and each later one narrows it to one of kThreads parts.
  __device__ __forceinline__ float threshold(int first_bin, int last_bin, Amount goal, bool counts) const {
    std::uint32_t low = 0;
    std::uint32_t high = ~0U;
    for (int shift = kNone;; shift = max(0, 24 - __clz(high - low))) {
      shared_.sums.clear(thread_index());
      __syncthreads();
      std::uint32_t least = ~0U;
      std::uint32_t most = 0;
      visit([&](float value, int /*token*/) {
        const int bin = odds_.bin(value);
        const std::uint32_t bits = ordered(value);
        if (bin < first_bin || bin > last_bin || bits < low || bits > high) return;
        least = min(least, bits);
        most = max(most, bits);
        if (shift != kNone) shared_.sums.add((high - bits) >> shift, counts ? 1 : odds_.weight(value));
      });
      const uint2 extremes = block_extremes(least, most);
      if (extremes.x >= extremes.y) return from_ordered(extremes.y);
      if (shift == kNone) {
        low = extremes.x;
        high = extremes.y;
        continue;
      }
      const Amount own = shared_.sums[thread_index()];
      const Amount through = block_scan(own, Sum{}, shared_.reduced[1]).inclusive;
      if (through - own < goal && goal <= through) {
        shared_.part = thread_index();
        shared_.goal = goal - (through - own);
      }
      __syncthreads();
      goal = shared_.goal;
      high -= static_cast<std::uint32_t>(shared_.part) << shift;
      low = high - min(high - low, (1U << shift) - 1);
      if (low == high) return from_ordered(high);
    }
  }

  __device__ __forceinline__ uint2 block_extremes(std::uint32_t least, std::uint32_t most) const {
    auto* of_warps = reinterpret_cast<uint2*>(shared_.reduced[0]);
    const uint2 of_warp{ptx::warp_max(~least), ptx::warp_max(most)};
    if (lane_index() == 0) of_warps[warp_index()] = of_warp;
    __syncthreads();
    const uint2 own = of_warps[lane_index() % kWarps];
    return {~ptx::warp_max(own.x), ptx::warp_max(own.y)};
  }

  const Job& job_;
  const Row& row_;
  const RowState& state_;
  Odds odds_;
  Marks& marks_;
  DoubtMemory& shared_;
};

}  // namespace unspool::gpu::sampling
