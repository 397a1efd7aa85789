#pragma once

// Where the best score of a draw belongs to a token in a boundary bin, one block finds the exact thresholds.

#include "gpu/sampling/probability.cuh"
#include "unspool/gpu/noise.h"

namespace unspool::gpu::sampling {

/// The token with the largest score is drawn.
__device__ __forceinline__ Key scored(const Row& row, float top, float value, int token) {
  return key_of((value - top) / row.params.temperature + gumbel_noise(row.params.key, token), token);
}

__device__ __forceinline__ float min_p_floor(const Row& row, float top) {
  return row.params.min_p > 0 ? top + row.params.temperature * logf(row.params.min_p) : -INFINITY;
}

/// The tokens near the thresholds, in any order.
__device__ __forceinline__ int* listed_tokens(const Job& job) { return reinterpret_cast<int*>(row_keys(job)); }

struct BoundaryMemory {
  SharedSums<kThreads> sums;
  unsigned long long reduced[2][kWarps];
  Amount goal;
  int part;
};

/// Finds the exact thresholds inside the boundary bins (see Cut). All of the block's threads use it together.
class BoundaryResolver {
 public:
  __device__ BoundaryResolver(const Job& job, const Row& row, BoundaryMemory& shared)
      : job_(job),
        row_(row),
        state_(row_state(job)),
        scale_(row, state_),
        values_(job, row),
        listed_(ptx::load_coherent(&state_.listed)),
        shared_(shared) {}

  /// The best score among the boundary tokens that pass the filters, or 0.
  __device__ __forceinline__ Key resolve() const {
    const Cut& cut = state_.cut;
    Amount mass = cut.mass_before_k;
    Key best = 0;
#pragma unroll 1
    for (int filter = cut.k_bin != kNone ? 0 : 1; filter < (cut.top_p < 1 ? 2 : 1); ++filter) {
      const bool counts = filter == 0;
      const float floor = threshold(counts ? cut.k_bin : cut.first_boundary, counts ? cut.k_bin : cut.last_boundary,
                                    counts ? cut.k_left : share_of(mass, cut.top_p) - cut.mass_before_boundary, counts);
      const float drawn_floor = fmaxf(floor, min_p_floor(row_, state_.top));
      Amount passed = 0;
      best = 0;
      visit([&](int token, float value, int bin) {
        if (bin == cut.k_bin && value >= floor) passed += scale_.weight(value);
        if (bin >= cut.first_boundary && value >= drawn_floor) best = max(best, scored(row_, state_.top, value, token));
      });
      __syncthreads();
      mass += block_reduce(passed, Sum{}, shared_.reduced[0]);
      best = block_reduce(best, Max{}, shared_.reduced[1]);
    }
    return best;
  }

 private:
  /// Shares out among the threads the tokens near the thresholds, or all where they were too many to list.
  template <class Visit>
  __device__ __forceinline__ void visit(Visit each) const {
    const bool is_listed = listed_ <= kMaxListed;
#pragma unroll 1
    for (int i = thread_index(); i < (is_listed ? listed_ : job_.choosable); i += kThreads) {
      const int token = is_listed ? ptx::load_coherent(listed_tokens(job_) + i) : i;
      const float value = values_[token];
      const unsigned bin = scale_.bin(value);
      if (bin < kBins) each(token, value, static_cast<int>(bin));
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
      visit([&](int /*token*/, float value, int bin) {
        const std::uint32_t bits = ordered(value);
        if (bin < first_bin || bin > last_bin || bits < low || bits > high) return;
        least = min(least, bits);
        most = max(most, bits);
        if (shift == kNone) return;
        const unsigned part = (high - bits) >> shift;
        if (shared_.sums.add(part, counts ? 1 : scale_.weight(value))) shared_.sums.carry(part);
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
  ProbabilityScale scale_;
  RuledValues values_;
  int listed_;
  BoundaryMemory& shared_;
};

}  // namespace unspool::gpu::sampling
