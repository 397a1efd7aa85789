// The model's likeliest tokens, whatever the rules say.

#include "gpu/sampling/shortlist.cuh"

namespace unspool::gpu::sampling {
namespace {

/// Reports each row's likeliest tokens in order, with their log-probabilities.
///
/// Block (x, y) reads chunk x of row y, 16 tokens to a thread, and ranks its best in shared memory between barriers
/// (see Shortlist). The last block to finish the row, found by an atomic counter, merges the chunks' lists, and its
/// thread i writes rank i. Memory bandwidth is the limit for many rows, and latency for a few.
__global__ void __launch_bounds__(kThreads) alternatives_kernel(Job job) {
  const Row row = read_row(job);
  ptx::await_predecessor();
  if (row.alternatives == 0) return;
  const RowState state = row_state(job);
  Chunk chunk(job.logits, block_in_row());
  if (state.best == kNotFinite) return;
  // These have the highest ids, so they rank after every choosable token.
  chunk.ban_from(job.choosable);
  auto& list = shared_as<Shortlist>();
  list.pick(job, chunk, row.alternatives, 0);
  if (!block_finishes_row(job)) return;

  list.merge_chunks(job, row.alternatives);
  if (thread_index() >= row.alternatives) return;
  const Key key = list.leaders[thread_index()];
  job.results.alternatives[row.result * kMaxAlternatives + thread_index()] = {
      index_of(key), value_of(key) - state.peak - state.log_sum};
}

}  // namespace

void find_alternatives(const Queue& queue, const Job& job) {
  launch_on_rows<Shortlist>("find_alternatives", alternatives_kernel, chunks_of(job.logits.shape.vocabulary), queue,
                            job);
}

}  // namespace unspool::gpu::sampling
