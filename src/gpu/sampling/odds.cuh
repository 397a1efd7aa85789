#pragma once

#include "gpu/sampling/block.cuh"
#include "gpu/sampling/ranking.cuh"

namespace unspool::gpu::sampling {

/// In temperatures below the largest value. No noise makes up for this much, and the weight there is 0.
inline constexpr float kFurthestDraw = 28;

/// Turns a row's values into weights and bins. The bins divide the distance that the row's values really span, so that
/// each holds few tokens whether the row is peaked or flat.
class Odds {
 public:
  __device__ Odds(const Row& row, const RowState& state)
      : top_(state.top),
        reach_(state.reach),
        rate_(fminf(kLog2E / row.temperature, FLT_MAX)),
        bins_per_unit_(fminf((kBins - 1) / state.reach, FLT_MAX)) {}

  __device__ bool in_reach(float value) const { return top_ - value <= reach_; }
  /// The base-2 logarithm of the probability over the largest one, and never much less.
  __device__ float log2_ratio(float value) const { return (value - top_) * rate_; }
  /// The likeliest token weighs 2^31.
  __device__ unsigned weight(float value) const {
    return static_cast<unsigned>(ptx::fast_exp2(log2_ratio(value)) * 0x1p31F + 0.5F);
  }

  /// For a value in reach. The bin is the whole part of the depth.
  __device__ float depth(float value) const { return (top_ - value) * bins_per_unit_; }
  __device__ int bin(float value) const { return static_cast<int>(depth(value)); }

 private:
  float top_;
  float reach_;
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
  __device__ void add(int i, unsigned amount) {
    if (atomicAdd(low + i, amount) > ~amount) atomicAdd(high + i, 1U);
  }
  __device__ Amount operator[](int i) const { return Amount{high[i]} << 32 | low[i]; }

  unsigned low[kCount];
  unsigned high[kCount];
};

}  // namespace unspool::gpu::sampling
