#pragma once

// What the kernels of a draw see of a row.

#include "gpu/sampling/rules.cuh"

namespace unspool::gpu::sampling {

/// Where the first kernel leaves a row that has rules, so that the history is read once.
__device__ __forceinline__ float* ruled_row(const Job& job) {
  return job.scratch.ruled + std::int64_t{row_index()} * chunk_count(job) * kChunkTokens;
}

/// The row's values under its rules. A token that cannot be chosen has -infinity.
class RuledValues {
 public:
  __device__ RuledValues(const Job& job, const Row& row) : job_(job), row_(row), source_(job.logits) {
    if (!row.has_rules()) return;
    source_.values = job.scratch.ruled;
    source_.type = LogitType::kF32;
    source_.shape.vocabulary = source_.shape.row_stride = chunk_count(job) * kChunkTokens;
  }

  __device__ __forceinline__ Chunk chunk(int index) const {
    Chunk chunk(source_, index);
    chunk.ban(masked_tokens(job_, row_, chunk));
    chunk.ban_from(job_.choosable);
    return chunk;
  }

  /// For a token below Job::choosable.
  __device__ __forceinline__ float operator[](int token) const {
    return row_.mask == kNone || (mask_bits(job_, row_, token) & 1) != 0 ? logit_at(source_, token) : -INFINITY;
  }

 private:
  const Job& job_;
  const Row& row_;
  Logits source_;
};

/// Turns a logit into its probability at the row's temperature, as an integer weight, and into its histogram bin.
class ProbabilityScale {
 public:
  /// The bins divide the distance that the row's values really span, so that each holds few tokens whether the row is
  /// peaked or flat. They end where the weight is 0 and no noise can make up for the distance.
  __device__ static float bins_per_unit(float span, float temperature) {
    constexpr float kMostTemperatures = 28;
    return capped((kBins - 1) / capped(fminf(span, kMostTemperatures * temperature)));
  }

  __device__ ProbabilityScale(const Row& row, const RowState& state)
      : top_(state.top), rate_(capped(kLog2E / row.params.temperature)), bins_per_unit_(state.bins_per_unit) {}

  /// The base-2 logarithm of the probability over the largest one, and never much less.
  __device__ float log2_ratio(float value) const { return (value - top_) * rate_; }
  /// The likeliest token weighs 2^31.
  __device__ unsigned weight(float value) const {
    return static_cast<unsigned>(fmaf(ptx::fast_exp2(log2_ratio(value)), 0x1p31F, 0.5F));
  }

  /// kBins or more for a token that cannot be drawn. Adding 2^23 rounds to a whole number in the float's low bits.
  __device__ unsigned bin(float value) const {
    return __float_as_uint(fmaf(top_ - value, bins_per_unit_, 0x1p23F)) - __float_as_uint(0x1p23F);
  }

 private:
  float top_;
  float rate_;
  float bins_per_unit_;
};

/// The mass that top-p needs.
__device__ __forceinline__ Amount share_of(Amount total, float top_p) {
  return max(static_cast<Amount>(ceil(static_cast<double>(total) * top_p)), Amount{1});
}

/// Sums in shared memory, which adds only 32 bits at a time.
template <int kCount>
struct SharedSums {
  __device__ void clear(int i) { low[i] = high[i] = 0; }
  /// True where carry() must follow.
  __device__ bool add(unsigned i, unsigned amount) { return atomicAdd(low + i, amount) > ~amount; }
  __device__ void carry(unsigned i) { atomicAdd(high + i, 1U); }
  __device__ Amount operator[](int i) const { return Amount{high[i]} << 32 | low[i]; }

  unsigned low[kCount];
  unsigned high[kCount];
};

}  // namespace unspool::gpu::sampling
