// A step of beam search in one read of the logits. Bans keep the order of the other tokens, so only rules that change
// values need the log-softmax beforehand.

#include "gpu/sampling/shortlist.cuh"

namespace unspool::gpu::sampling {
namespace {

struct alignas(16) BeamSums {
  Mass model;
  /// After the rules, where the search renormalises.
  Mass ruled;
  /// Whether the model gave a choosable token a chance.
  bool has_candidate = false;

  __device__ BeamSums with(const BeamSums& other) const {
    return {model.with(other.model), ruled.with(other.ruled), has_candidate || other.has_candidate};
  }
  __device__ BeamSums across_warp() const {
    return {model.across_warp(), ruled.across_warp(), ptx::ballot(has_candidate) != 0};
  }
};

struct BeamMemory {
  Shortlist list;
  BeamSums of_warps[kWarps];
  BeamCandidate ranked[2 * kMaxBeamWidth];
  /// Copies, since each arrival empties the first-level cache.
  Search search;
  int slots[kMaxBeamWidth];
  int end_tokens[kMaxBeamEndTokens];
};

/// In the scratch a child's place tells its parent, so that field says instead whether it ends its beam.
__device__ BeamCandidate* children_of(const Job& job, int row) {
  return job.scratch.children + std::int64_t{row} * job.scratch.child_stride;
}

__device__ BeamCandidate no_candidate(int parent, int token) { return {parent, token, -INFINITY, 0}; }

/// The index in a child's key. It ranks ties by the parent beam, and then by the order of siblings.
struct Lineage {
  __device__ static int pack(int parent, int sibling, int ends) { return parent << 9 | sibling << 1 | ends; }
  __device__ explicit Lineage(Key key)
      : parent(index_of(key) >> 9), sibling(index_of(key) >> 1 & 0xff), ends((key & 1) == 0) {}

  int parent;
  int sibling;
  bool ends;
};

__device__ __forceinline__ void copy_search(const Job& job, const Row& row, BeamMemory& shared) {
  const auto& search = in_words<Search>(job, row.search);
  const int own = thread_index();
  if (own == 0) shared.search = search;
  if (own < search.width) shared.slots[own] = job.words[search.slots + own];
  if (own < search.end_tokens.count) shared.end_tokens[own] = job.words[search.end_tokens.first + own];
  __syncthreads();
}

/// Takes and returns the lowest key that can still be among the row's best.
__device__ __forceinline__ Key scan_chunk(const Job& job, const Row& row, int index, Key lowest, BeamMemory& shared) {
  Chunk chunk(job.logits, index);
  const unsigned banned = banned_tokens(job, row, chunk);
  BeamSums sums{chunk.warp_mass(), {}, ptx::ballot(chunk.has_candidate_below(job.choosable)) != 0};
  if (row.changes_values()) {
    const float peak = row_state(job).peak;
    const float log_sum = row_state(job).log_sum;
    for_each(chunk.values, [&](float& value) { value = fmaxf(value - peak - log_sum, -INFINITY); });
  }
  apply_marks(job, row, chunk, shared.list.marks);
  // A row with a NaN fails anyway, but its keys must be in order.
  chunk.ban(isnan(sums.model.sum) ? ~0U : banned);
  if (shared.search.renormalize != 0) sums.ruled = chunk.warp_mass();
  if (lane_index() == 0) shared.of_warps[warp_index()] = sums;
  chunk.ban_from(job.choosable);
  lowest = shared.list.pick(job, chunk, shared.search.children(), lowest);
  if (warp_index() == kWarps - 1) publish_partial(job, index, shared.of_warps);
  __syncthreads();
  return lowest;
}

__device__ __forceinline__ void make_children(const Job& job, const Row& row, float score, BeamMemory& shared) {
  const Search& search = shared.search;
  Shortlist& list = shared.list;
  const auto sums = merge_partials<BeamSums>(job, chunk_count(job));
  list.merge_chunks(job, search.children());
  if (thread_index() >= search.children()) return;

  const bool finite = !isnan(sums.model.sum) && sums.has_candidate;
  if (thread_index() == 0) row_state(job).best = score == -INFINITY ? kNoBeam : finite ? 0 : kNotFinite;
  const Key key = list.leaders[thread_index()];
  const bool forced = row.forced != kNone;
  BeamCandidate child = no_candidate(0, kNone);
  if (finite && (forced ? thread_index() == 0 : key != 0)) {
    child.token = forced ? row.forced : index_of(key);
    const float logit = forced || row.changes_values() ? logit_at(job.logits, child.token) : value_of(key);
    child.logprob = logit - sums.model.peak - logf(sums.model.sum);
    float gain = row.changes_values() ? value_of(key) : child.logprob;
    if (search.renormalize != 0) gain = value_of(key) - sums.ruled.peak - logf(sums.ruled.sum);
    child.score = forced ? score : score + gain;
    for (int i = 0; i < search.end_tokens.count; ++i) {
      if (shared.end_tokens[i] == child.token) child.parent = 1;
    }
  }
  children_of(job, row_index())[thread_index()] = child;
}

/// Leaves the keys of the search's candidates in list.leaders.
__device__ __forceinline__ void rank_children(const Job& job, const Search& search, Shortlist& list) {
  const auto key_at = [&](int beam, int sibling) -> Key {
    const BeamCandidate child = load_whole(children_of(job, search.first_row + beam)[sibling]);
    if (!(child.score > -INFINITY)) return 0;
    return key_of(child.score - search.diversity_rate * static_cast<float>(sibling),
                  Lineage::pack(beam, sibling, child.parent));
  };
  // Where an end token ranks beyond the width, a second round leaves all such out.
#pragma unroll 1
  for (Key lowest_end = 0;;) {
    list.merge(search.rows(), search.children(), 2 * search.width, key_at,
               [=](Key key) { return key >= lowest_end || !Lineage(key).ends; });
    const Key key = list.leaders[thread_index()];
    lowest_end = list.leaders[search.width - 1];
    if (__syncthreads_or(key != 0 && key < lowest_end && Lineage(key).ends ? 1 : 0) == 0) return;
  }
}

/// The rank of the candidate that takes this beam, or kNone.
__device__ __forceinline__ int seated_in(int beam, int width, const Key* keys) {
  unsigned long long parents = 0;
  // Bit i is for the i-th candidate that goes on, and is set unless it is its parent's best child.
  unsigned long long movers = 0;
  int seated = 0;
  for (int rank = 0; rank < 2 * width && seated < width && keys[rank] != 0; ++rank) {
    const Lineage child(keys[rank]);
    if (child.ends) continue;
    if (child.parent == beam) return rank;
    movers |= (parents >> child.parent & 1) << seated++;
    parents |= 1ULL << child.parent;
  }
  int free_beams_before = __popcll(~parents & ((1ULL << beam) - 1));
  for (int rank = 0; movers != 0; ++rank) {
    if (Lineage(keys[rank]).ends) continue;
    if ((movers & 1) != 0 && free_beams_before-- == 0) return rank;
    movers >>= 1;
  }
  return kNone;
}

__device__ __forceinline__ void finish_search(const Job& job, const Row& row, BeamMemory& shared) {
  const Search& search = shared.search;
  const int own = thread_index();
  const int verdict = own < search.rows() ? ptx::load_coherent(&job.scratch.states[search.first_row + own].best) : 0;
  rank_children(job, search, shared.list);
  const int result = row.result - (row_index() - search.first_row);
  if (own < 2 * search.width) {
    BeamCandidate candidate = no_candidate(0, kNone);
    if (shared.list.leaders[own] != 0) {
      const Lineage lineage(shared.list.leaders[own]);
      candidate = load_whole(children_of(job, search.first_row + lineage.parent)[lineage.sibling]);
      candidate.parent = lineage.parent;
    }
    shared.ranked[own] = candidate;
    job.results.candidates[std::int64_t{result} * job.results.candidate_stride + own] = candidate;
  }
  if (own < search.rows() && job.results.tokens != nullptr) job.results.tokens[result + own] = verdict;
  if (own < search.rows() && job.results.logprobs != nullptr) job.results.logprobs[result + own] = 0;
  const int rank = own < search.width ? seated_in(own, search.width, shared.list.leaders) : kNone;
  __syncthreads();
  if (own >= search.width) return;
  BeamCandidate beam = no_candidate(own, 0);
  if (rank != kNone) beam = shared.ranked[rank];
  const int slot = shared.slots[own];
  job.slots.tokens[slot] = beam.token;
  job.slots.parents[slot] = beam.parent;
  job.slots.scores[slot] = beam.score;
}

/// Ranks each search's candidates, and writes the next beams to their slots.
///
/// Block (x, y) reads every gridDim.x-th chunk of row y, 16 tokens to a thread, and keeps each chunk's best tokens and
/// its share of the log-softmax. The last block to finish a row, found by an atomic counter, merges them into that
/// beam's children. The last to finish a search ranks all its children and seats the next beams. Memory bandwidth is
/// the limit for many rows, and the latency of the barriers and the two merges for a few.
__global__ void __launch_bounds__(kThreads, kLeastBlocks) beam_kernel(Job job) {
  const Row row = read_row(job);
  auto& shared = shared_as<BeamMemory>();
  if (row.task == Task::kBeam) copy_search(job, row, shared);
  ptx::await_predecessor();
  if (row.task != Task::kBeam) return;
  const Search& search = shared.search;
  const float score = search.is_first != 0 ? 0 : job.slots.old_scores[shared.slots[row_index() - search.first_row]];
  Key lowest = key_of(-INFINITY, 0) + 1;
#pragma unroll 1
  for (int index = block_in_row(); index < chunk_count(job); index += row_blocks()) {
    lowest = scan_chunk(job, row, index, lowest, shared);
  }
  if (!block_finishes_row(job)) return;
  make_children(job, row, score, shared);
  if (arrive_last(job.scratch.arrivals + 2 * search.first_row + 1, search.rows())) finish_search(job, row, shared);
}

}  // namespace

void step_beams(const Queue& queue, const Job& job) {
  launch_on_rows<BeamMemory>("step_beams", beam_kernel, blocks_to_fill(queue, job), queue, job);
}

}  // namespace unspool::gpu::sampling
