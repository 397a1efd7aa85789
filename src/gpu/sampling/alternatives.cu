// The model's likeliest tokens, whatever the rules say.

#include "gpu/sampling/shortlist.cuh"

namespace unspool::gpu::sampling {
namespace {

__global__ void __launch_bounds__(kThreads) alternatives_kernel(Job job) {
  const Row row = enter(job);
  if (row.alternatives == 0) return;
  const RowState state = row_state(job);
  Chunk chunk(job.logits, chunk_index());
  if (state.best == kNotFinite) return;
  // These have the highest ids, so they rank after every choosable token.
  chunk.ban_from(job.choosable);
  auto& list = shared_as<Shortlist>();
  list.pick(chunk, row.alternatives, 0, row_keys(job) + chunk_index(), chunk_count());
  if (!block_finishes_row(job)) return;

  list.merge_chunks(row_keys(job), row.alternatives);
  if (thread_index() >= row.alternatives) return;
  const Key key = list.leaders[thread_index()];
  job.results.alternatives[row.result * kMaxAlternatives + thread_index()] = {
      index_of(key), value_of(key) - state.peak - state.log_sum};
}

}  // namespace

void find_alternatives(const Queue& queue, const Job& job) {
  launch_on_chunks<Shortlist>("find_alternatives", alternatives_kernel, queue, job);
}

}  // namespace unspool::gpu::sampling
