// The draw. It keeps the best score among the tokens that surely pass the filters, and the best among the doubtful.
// Only where the second is higher do the exact thresholds matter.

#include "gpu/sampling/doubt.cuh"

namespace unspool::gpu::sampling {
namespace {

struct alignas(16) Leaders {
  Key sure = 0;
  Key doubtful = 0;

  __device__ Leaders with(Leaders other) const { return {max(sure, other.sure), max(doubtful, other.doubtful)}; }
  __device__ Leaders across_warp() const { return {warp_best(sure), warp_best(doubtful)}; }
};

struct DrawMemory {
  Marks marks;
  Leaders of_warps[kWarps];
  DoubtMemory doubt;
};

/// Adds the tokens near the thresholds to the row's list. Any order will do.
__device__ __forceinline__ void list_tokens(const Job& job, const Cut& cut, const Odds& odds, const Chunk& chunk) {
  const auto first = static_cast<float>(cut.first_doubtful);
  const auto end = static_cast<float>(cut.last_doubtful + 1);
  const auto k_bin = static_cast<float>(cut.k_bin);
  unsigned near = 0;
#pragma unroll
  for (int i = 0; i < Chunk::kEach; ++i) {
    const float depth = odds.depth(chunk.values[i]);
    const bool in_bins = (depth >= first && depth < end) || (depth >= k_bin && depth < k_bin + 1);
    if (in_bins && odds.in_reach(chunk.values[i])) near |= 1U << i;
  }
  if (near == 0) return;
  int at = atomicAdd(&row_state(job).listed, __popc(near));
  if (at + __popc(near) > kMaxListed) return;
#pragma unroll
  for (int i = 0; i < Chunk::kEach; ++i) {
    if ((near >> i & 1) != 0) row_keys(job)[at++] = key_of(chunk.values[i], chunk.token(i));
  }
}

/// A score takes two logarithms and a division, and a bound on it one quick logarithm. Each lane scores its tokens in
/// the order of their bounds, while these reach the warp's best sure score: mostly once.
__device__ __forceinline__ Leaders draw_in_warp(const Row& row, const RowState& state, const Odds& odds,
                                                const Chunk& chunk) {
  constexpr float kSlack = 0.001F;
  // The likeliest token scores more than this.
  float bar = -3 * kLog2E;
  const float floor = min_p_floor(row, state.top);
  const auto end = static_cast<float>(state.cut.last_doubtful + 1);
  const auto may_pass = [&](float value) { return odds.in_reach(value) && odds.depth(value) < end && value >= floor; };
  if (ptx::ballot(may_pass(chunk.largest())) == 0) return {};

  float bounds[Chunk::kEach];
#pragma unroll
  for (int i = 0; i < Chunk::kEach; ++i) {
    const float bound = odds.log2_ratio(chunk.values[i]) - ptx::fast_log2(uniform_noise(row.key, chunk.token(i)));
    bounds[i] = may_pass(chunk.values[i]) ? bound : -INFINITY;
  }
  Leaders leaders;
  while (true) {
    float highest = -INFINITY;
    for_each(bounds, [&](float bound) { highest = fmaxf(highest, bound); });
    if (ptx::ballot(highest >= bar) == 0) return {leaders.sure, warp_best(leaders.doubtful)};
    if (highest >= bar) {
      float value = 0;
      int step = kNone;
#pragma unroll
      for (int i = 0; i < Chunk::kEach; ++i) {
        if (step != kNone || bounds[i] != highest) continue;
        value = chunk.values[i];
        step = Chunk::step(i);
        bounds[i] = -INFINITY;
      }
      const Key key = scored(row, state.top, value, chunk.token(0) + step);
      leaders = leaders.with(odds.bin(value) < state.cut.first_doubtful ? Leaders{key, 0} : Leaders{0, key});
    }
    leaders.sure = warp_best(leaders.sure);
    if (leaders.sure != 0) bar = fmaxf(bar, value_of(leaders.sure) * kLog2E - kSlack);
  }
}

__global__ void __launch_bounds__(kThreads, ptx::kBlocksUpTo<kThreads, 3>) draw_kernel(Job job) {
  const Row row = enter(job);
  if (row.task != Task::kDraw) return;
  auto& shared = shared_as<DrawMemory>();
  const RowState state = row_state(job);
  const Chunk chunk = ruled_chunk(job, row, chunk_index(), shared.marks);
  if (state.best < 0) return;
  const Odds odds(row, state);
  if (row.filters()) list_tokens(job, state.cut, odds, chunk);
  const Leaders of_warp = draw_in_warp(row, state, odds, chunk);
  if (lane_index() == 0) shared.of_warps[warp_index()] = of_warp;
  __syncthreads();
  if (warp_index() == 0) publish_partial(job, shared.of_warps);
  if (!block_finishes_row(job)) return;

  const Leaders leaders = lane_partials<Leaders>(job).across_warp();
  Key winner = leaders.sure;
  if (leaders.doubtful > winner) winner = max(winner, Doubt(job, row, shared.marks, shared.doubt).resolve());
  if (thread_index() != 0) return;
  const int token = index_of(winner);
  report(job, row, token, logit_at(job.logits, token) - row_state(job).peak - row_state(job).log_sum);
}

}  // namespace

void draw(const Queue& queue, const Job& job) { launch_on_chunks<DrawMemory>("draw", draw_kernel, queue, job); }

}  // namespace unspool::gpu::sampling
