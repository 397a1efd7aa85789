// The draw, by the Gumbel-max trick: the token with the best score, which is its scaled logit plus noise, wins. It
// keeps the best score among the tokens that surely pass top-k and top-p, and the best among those in the boundary bins
// (see Cut). Only where the second is higher do the exact thresholds matter.

#include "gpu/sampling/thresholds.cuh"

namespace unspool::gpu::sampling {
namespace {

struct alignas(16) Leaders {
  Key sure = 0;
  Key boundary = 0;

  __device__ Leaders with(Leaders other) const { return {max(sure, other.sure), max(boundary, other.boundary)}; }
  __device__ Leaders across_warp() const { return {warp_best(sure), warp_best(boundary)}; }
};

struct DrawMemory {
  Leaders of_warps[kWarps];
  BoundaryMemory boundary;
};

/// The thread's tokens near the thresholds. Their places in the list are asked for early and used late.
class NearTokens {
 public:
  __device__ __forceinline__ NearTokens(const Job& job, const Row& row, const Cut& cut, const ProbabilityScale& scale,
                                        const Chunk& chunk) {
    if (!row.filters()) return;
    const unsigned boundary_bins = cut.last_boundary + 1 - cut.first_boundary;
    const unsigned k_bin = cut.k_bin;
#pragma unroll
    for (int i = 0; i < Chunk::kEach; ++i) {
      const unsigned bin = scale.bin(chunk.values[i]);
      bits_ |= bin - cut.first_boundary < boundary_bins || bin == k_bin ? 1U << i : 0;
    }
    if (bits_ != 0) place_ = atomicAdd(&row_state(job).listed, __popc(bits_));
  }

  __device__ __forceinline__ void list(const Job& job, const Chunk& chunk) {
    for (; bits_ != 0 && place_ < kMaxListed; bits_ &= bits_ - 1)
      listed_tokens(job)[place_++] = chunk.token(__ffs(bits_) - 1);
  }

 private:
  unsigned bits_ = 0;
  int place_ = 0;
};

/// A warp's best scores so far. A score takes two logarithms and a division, and a bound on it one quick logarithm.
/// Each lane scores its tokens in the order of their bounds, while these reach the warp's best sure score: mostly once.
class Race {
 public:
  __device__ Race(const Row& row, const RowState& state)
      : row_(row), state_(state), scale_(row, state), floor_(min_p_floor(row, state.top)) {}

  __device__ __forceinline__ void enter(const Chunk& chunk) {
    if (ptx::ballot(may_pass(chunk.largest())) == 0) return;
    float bounds[Chunk::kEach];
    float highest = kNever;
#pragma unroll
    for (int i = 0; i < Chunk::kEach; ++i) {
      bounds[i] = bound(chunk.values[i], chunk.token(i), i);
      highest = fmaxf(highest, bounds[i]);
    }
    while (ptx::ballot(highest >= bar_) != 0) {
      const auto place = static_cast<int>(__float_as_uint(highest) % Chunk::kEach);
      float value = 0;
      float next = kNever;
#pragma unroll
      for (int i = 0; i < Chunk::kEach; ++i) {
        value = i == place ? chunk.values[i] : value;
        next = bounds[i] < highest ? fmaxf(next, bounds[i]) : next;
      }
      if (highest >= bar_) {
        const Key key = scored(row_, state_.top, value, chunk.token(place));
        const bool sure = static_cast<int>(scale_.bin(value)) < state_.cut.first_boundary;
        leaders_ = leaders_.with({sure ? key : 0, sure ? 0 : key});
      }
      leaders_.sure = warp_best(leaders_.sure);
      if (leaders_.sure != 0) bar_ = fmaxf(bar_, in_bound_units(value_of(leaders_.sure)));
      highest = next;
    }
  }

  __device__ Leaders leaders() const { return {leaders_.sure, warp_best(leaders_.boundary)}; }

 private:
  static constexpr float kNever = -FLT_MAX;

  /// With room for the errors of a bound.
  __device__ static float in_bound_units(float score) { return score * kLog2E - 32.002F; }

  __device__ bool may_pass(float value) const {
    return scale_.bin(value) <= static_cast<unsigned>(state_.cut.last_boundary) && value >= floor_;
  }

  /// The noise is at most -log(uniform_noise()). The result's lowest bits hold `place`.
  __device__ float bound(float value, int token, int place) const {
    const float estimate =
        scale_.log2_ratio(value) - ptx::fast_log2(static_cast<float>(noise_bits(row_.params.key, token)) + 0.5F);
    return __uint_as_float((__float_as_uint(may_pass(value) ? estimate : kNever) & ~(Chunk::kEach - 1U)) | place);
  }

  const Row& row_;
  const RowState& state_;
  ProbabilityScale scale_;
  float floor_;
  /// The likeliest token scores more than -3.
  float bar_ = in_bound_units(-3);
  Leaders leaders_;
};

/// Draws a token for each row that has a temperature, and reports it with its log-probability.
///
/// Block (x, y) reads every gridDim.x-th chunk of row y, 16 tokens to a thread. Each warp keeps its best scores and
/// lists the tokens near the thresholds, and a barrier precedes the merge of the warps. The last block to finish the
/// row, found by an atomic counter, merges the blocks and resolves the boundary if it must. Few tokens need an exact
/// score, so the cost is one read of the row, with a hash and a quick logarithm for each token that may pass.
__global__ void __launch_bounds__(kThreads, kLeastBlocks) draw_kernel(Job job) {
  const Row row = read_row(job);
  ptx::await_predecessor();
  if (row.task != Task::kDraw) return;
  const RowState state = row_state(job);
  const RuledValues values(job, row);
  Race race(row, state);
#pragma unroll 1
  for (int index = block_in_row(); index < chunk_count(job); index += row_blocks()) {
    const Chunk chunk = values.chunk(index);
    if (state.best < 0) return;
    NearTokens near(job, row, state.cut, ProbabilityScale(row, state), chunk);
    race.enter(chunk);
    near.list(job, chunk);
  }
  auto& shared = shared_as<DrawMemory>();
  const Leaders of_warp = race.leaders();
  if (lane_index() == 0) shared.of_warps[warp_index()] = of_warp;
  __syncthreads();
  if (warp_index() == 0) publish_partial(job, block_in_row(), shared.of_warps);
  if (!block_finishes_row(job)) return;

  const Leaders leaders = merge_partials<Leaders>(job, row_blocks());
  Key winner = leaders.sure;
  if (leaders.boundary > winner) winner = max(winner, BoundaryResolver(job, row, shared.boundary).resolve());
  if (thread_index() != 0) return;
  const int token = index_of(winner);
  report(job, row, token, logit_at(job.logits, token) - row_state(job).peak - row_state(job).log_sum);
}

}  // namespace

void draw(const Queue& queue, const Job& job) {
  launch_on_rows<DrawMemory>("draw", draw_kernel, blocks_to_fill(queue, job), queue, job);
}

}  // namespace unspool::gpu::sampling
