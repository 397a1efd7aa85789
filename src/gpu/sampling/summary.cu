// The log-softmax and the greedy choice: one read of the logits.

#include "gpu/sampling/probability.cuh"

namespace unspool::gpu::sampling {
namespace {

struct alignas(16) Summary {
  Mass mass;
  /// Under the rules. It is 0 where the model gave no choosable token a chance.
  Key best = 0;
  /// The smallest finite value, negated.
  float lowest = -INFINITY;

  __device__ Summary with(const Summary& other) const {
    return {mass.with(other.mass), max(best, other.best), fmaxf(lowest, other.lowest)};
  }
  __device__ Summary across_warp() const { return {mass.across_warp(), warp_best(best), warp_largest(lowest)}; }
};

struct SummaryMemory {
  Marks marks;
  Summary of_warps[kWarps];
};

__device__ __forceinline__ Summary summarise_warp(const Job& job, const Row& row, Marks& marks) {
  Chunk chunk(job.logits, block_in_row());
  const unsigned banned = banned_tokens(job, row, chunk);
  Summary summary{chunk.warp_mass()};
  chunk.ban_from(job.choosable);
  const bool has_candidate = chunk.largest() > -INFINITY;
  if (row.task != Task::kBeam) apply_marks(job, row, chunk, marks);
  chunk.ban(banned);
  summary.best = warp_best(has_candidate ? chunk.best() : 0);
  if (row.task == Task::kDraw) {
    if (row.has_rules()) chunk.store(ruled_row(job));
    for_each(chunk.values,
             [&](float value) { summary.lowest = fmaxf(summary.lowest, value > -INFINITY ? -value : value); });
    summary.lowest = warp_largest(summary.lowest);
  }
  return summary;
}

__device__ void clear_histogram(Histogram& histogram) {
  for (int bin = thread_index(); bin < kBins; bin += kThreads) {
    histogram.masses[bin] = 0;
    histogram.counts[bin] = 0;
  }
}

__device__ __forceinline__ void conclude(const Job& job, const Row& row, const Summary& summary) {
  const float top = value_of(summary.best);
  const bool finite = !isnan(summary.mass.sum) && summary.best != 0;
  const int best = !finite ? kNotFinite : top == -INFINITY ? kNoTokenLeft : index_of(summary.best);
  const float bins_per_unit =
      row.task == Task::kDraw ? ProbabilityScale::bins_per_unit(top + summary.lowest, row.params.temperature) : 0;
  const RowState state{summary.mass.peak, logf(summary.mass.sum), top, bins_per_unit, best, 0, {}};
  row_state(job) = state;
  if (row.task == Task::kBeam) return;

  const int token = finite && row.forced != kNone ? row.forced : best;
  if (token < 0) {
    report(job, row, token, 0);
  } else if (row.task == Task::kGreedy) {
    const float logit = token == best && !row.changes_values() ? top : logit_at(job.logits, token);
    report(job, row, token, logit - state.peak - state.log_sum);
  }
}

/// Finds each row's log-softmax and its best token under the rules, which is the result of a greedy row.
///
/// Block (x, y) reads chunk x of row y, 16 tokens to a thread. Each warp reduces its own, and after a barrier the first
/// warp merges them. The last block to finish the row, found by an atomic counter, merges the chunks in a fixed order
/// and writes the RowState for the later kernels. Memory bandwidth is the limit for many rows, and latency for a few.
__global__ void __launch_bounds__(kThreads, kLeastBlocks) summary_kernel(Job job) {
  const Row row = read_row(job);
  ptx::await_predecessor();
  if (!row.needs_summary()) return;
  auto& shared = shared_as<SummaryMemory>();
  const Summary of_warp = summarise_warp(job, row, shared.marks);
  if (lane_index() == 0) shared.of_warps[warp_index()] = of_warp;
  __syncthreads();
  if (row.filters() && block_in_row() == 0) clear_histogram(job.scratch.histograms[row_index()]);
  if (warp_index() != 0) return;

  publish_partial(job, block_in_row(), shared.of_warps);
  const bool last = lane_index() == 0 && ptx::count_arrival(row_arrivals(job), row_blocks());
  ptx::sync_warp();
  if (ptx::ballot(last) == 0) return;
  const Summary summary = merge_partials<Summary>(job, row_blocks());
  if (lane_index() == 0) conclude(job, row, summary);
}

}  // namespace

void summarise(const Queue& queue, const Job& job) {
  launch_on_rows<SummaryMemory>("summarise", summary_kernel, chunks_of(job.logits.shape.vocabulary), queue, job);
}

}  // namespace unspool::gpu::sampling
