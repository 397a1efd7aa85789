#pragma once

// The kernels of a job, in their order, and what they pass on.

#include "gpu/sampling/job.h"

namespace unspool::gpu::sampling {

/// Probability in integers, so that the order of additions does not matter, or a count of tokens.
using Amount = unsigned long long;

inline constexpr int kBins = 1024;
/// A row with more tokens near its thresholds is read again instead.
inline constexpr int kMaxListed = 4096;

struct Histogram {
  Amount masses[kBins];
  unsigned counts[kBins];
};

/// Where a histogram shows the thresholds of top-k and top-p to lie. Bin 0 holds the likeliest token.
struct alignas(16) Cut {
  /// The boundary bins, in which the threshold for passing may lie. The tokens of earlier bins pass, and those of
  /// later bins do not.
  int first_boundary = kBins;
  int last_boundary = kBins - 1;
  /// Top-k passes `k_left` tokens of this bin.
  int k_bin = kNone;
  int k_left = 0;
  /// Of the bins before k_bin, or of all where there is none.
  Amount mass_before_k = 0;
  Amount mass_before_boundary = 0;
  float top_p = 1;
};

struct alignas(16) RowState {
  /// The model's log-softmax is logit - peak - log_sum.
  float peak;
  float log_sum;
  /// The largest value under the rules, and the scale of the bins below it.
  float top;
  float bins_per_unit;
  /// The token of `top`, kNotFinite or kNoTokenLeft.
  int best;
  /// How many tokens lie near the thresholds.
  int listed;
  Cut cut;
};

/// Takes the log-softmax, finds the best token, and answers greedy and forced rows.
void summarise(const Queue& queue, const Job& job);
void cut_histograms(const Queue& queue, const Job& job);
void draw(const Queue& queue, const Job& job);
void find_alternatives(const Queue& queue, const Job& job);
void step_beams(const Queue& queue, const Job& job);

__host__ __device__ inline int chunks_of(std::int64_t vocabulary) {
  return static_cast<int>((static_cast<unsigned>(vocabulary) + kChunkTokens - 1) / kChunkTokens);
}

}  // namespace unspool::gpu::sampling
