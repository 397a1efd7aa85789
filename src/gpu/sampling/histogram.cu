// Narrows the thresholds of top-k and top-p to a few bins, from one histogram of counts and of probability.

#include "gpu/sampling/probability.cuh"

namespace unspool::gpu::sampling {
namespace {

constexpr int kBinsEach = kBins / kThreads;

struct Totals {
  Amount mass = 0;
  unsigned count = 0;

  __device__ Totals operator+(Totals other) const { return {mass + other.mass, count + other.count}; }
};

struct HistogramMemory {
  /// Each lane has a spare bin for the tokens that cannot be drawn, which spares the additions a branch.
  SharedSums<kBins + kWarpSize> masses;
  unsigned counts[kBins + kWarpSize];
  Totals scan[kWarps];
  int resets[kWarps];
  /// Between these lies the mass that passes top-k.
  Amount least_mass;
  Amount most_mass;
};

__device__ __forceinline__ void count_chunk(const Row& row, const ProbabilityScale& scale, const Chunk& chunk,
                                            HistogramMemory& shared) {
  const unsigned spare = kBins + lane_index();
  const auto bin_of = [&](float value) { return min(scale.bin(value), spare); };
  if (row.params.top_k > 0) for_each(chunk.values, [&](float value) { atomicAdd(shared.counts + bin_of(value), 1U); });
  if (!row.has_top_p()) return;
  unsigned carries = 0;
#pragma unroll
  for (int i = 0; i < Chunk::kEach; ++i) {
    carries |= shared.masses.add(bin_of(chunk.values[i]), scale.weight(chunk.values[i])) ? 1U << i : 0;
  }
  if (carries == 0) return;
#pragma unroll
  for (int i = 0; i < Chunk::kEach; ++i) {
    if ((carries >> i & 1) != 0) shared.masses.carry(bin_of(chunk.values[i]));
  }
}

__device__ __forceinline__ void add_to_row(const Job& job, const HistogramMemory& shared) {
  Histogram& histogram = job.scratch.histograms[row_index()];
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) {
    const int bin = i * kThreads + thread_index();
    if (shared.masses[bin] != 0) atomicAdd(histogram.masses + bin, shared.masses[bin]);
    if (shared.counts[bin] != 0) atomicAdd(histogram.counts + bin, shared.counts[bin]);
  }
}

__device__ __forceinline__ float decayed_top_p(const Job& job, const Row& row, HistogramMemory& shared) {
  const SamplingParams& params = row.params;
  if (params.top_p_decay == 1) return params.top_p;
  const RowHistory history(job, row);
  int start = min(params.prompt_length, history.length());
  if (params.top_p_reset != kNone) {
    for (int position = start + thread_index(); position < history.length(); position += kThreads) {
      if (history[position] == params.top_p_reset) start = position + 1;
    }
    start = block_reduce(start, Max{}, shared.resets);
  }
  double top_p = params.top_p;
  double factor = params.top_p_decay;
  for (int count = history.length() - start; count > 0; count /= 2, factor *= factor) {
    if (count % 2 != 0) top_p *= factor;
  }
  return fmaxf(static_cast<float>(top_p), fminf(params.top_p_min, params.top_p));
}

__device__ __forceinline__ void find_cut(const Job& job, const Row& row, HistogramMemory& shared) {
  const Histogram& histogram = job.scratch.histograms[row_index()];
  const int first_bin = thread_index() * kBinsEach;
  // Entry i is the sum of the bins before this thread's i-th.
  Totals before[kBinsEach + 1];
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) {
    before[i + 1] = before[i] + Totals{ptx::load_coherent(histogram.masses + first_bin + i),
                                       ptx::load_coherent(histogram.counts + first_bin + i)};
  }
  const float top_p = decayed_top_p(job, row, shared);
  const ScannedBefore<Totals> scanned = block_exclusive_scan(before[kBinsEach], Totals{}, Sum{}, shared.scan);
  for_each(before, [&](Totals& totals) { totals = totals + scanned.exclusive; });

  Cut& cut = row_state(job).cut;
  const unsigned top_k = row.params.top_k;
  Amount least_mass = scanned.total.mass;
  Amount most_mass = scanned.total.mass;
  if (top_k > 0 && top_k < scanned.total.count) {
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) {
      if (top_k <= before[i].count || top_k > before[i + 1].count) continue;
      cut.k_bin = first_bin + i;
      cut.k_left = static_cast<int>(top_k - before[i].count);
      if (top_p >= 1) cut.first_boundary = cut.last_boundary = first_bin + i;
      shared.least_mass = before[i].mass;
      shared.most_mass = before[i + 1].mass;
    }
    __syncthreads();
    least_mass = shared.least_mass;
    most_mass = shared.most_mass;
  }
  if (top_p >= 1) return;

  const Amount least_goal = share_of(least_mass, top_p);
  const Amount most_goal = share_of(most_mass, top_p);
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) {
    if (before[i].mass < most_goal && most_goal <= before[i + 1].mass) cut.last_boundary = first_bin + i;
    if (before[i].mass < least_goal && least_goal <= before[i + 1].mass) {
      cut.first_boundary = first_bin + i;
      cut.mass_before_boundary = before[i].mass;
      cut.mass_before_k = least_mass;
      cut.top_p = top_p;
    }
  }
}

/// Finds the Cut of each row that has top-k or top-p, without sorting the row.
///
/// Block (x, y) reads every gridDim.x-th chunk of row y, 16 tokens to a thread, into a histogram in shared memory.
/// After a barrier it adds that to the row's histogram with integer atomics. The last block to finish the row, found by
/// an atomic counter, scans the bins, four to a thread. The cost is one read of the row and, for each token, an atomic
/// addition in shared memory for each of the two filters that is on.
__global__ void __launch_bounds__(kThreads, kLeastBlocks) histogram_kernel(Job job) {
  auto& shared = shared_as<HistogramMemory>();
  for (int bin = thread_index(); bin < kBins + kWarpSize; bin += kThreads) {
    shared.masses.clear(bin);
    shared.counts[bin] = 0;
  }
  __syncthreads();
  const Row row = read_row(job);
  ptx::await_predecessor();
  if (!row.filters()) return;
  const RowState state = row_state(job);
  const ProbabilityScale scale(row, state);
  const RuledValues values(job, row);
#pragma unroll 1
  for (int index = block_in_row(); index < chunk_count(job); index += row_blocks()) {
    const Chunk chunk = values.chunk(index);
    // Tested here, so that the logits need not wait for the state.
    if (state.best < 0) return;
    count_chunk(row, scale, chunk, shared);
  }
  __syncthreads();
  add_to_row(job, shared);
  if (block_finishes_row(job)) find_cut(job, row, shared);
}

}  // namespace

void cut_histograms(const Queue& queue, const Job& job) {
  launch_on_rows<HistogramMemory>("cut_histograms", histogram_kernel, blocks_to_fill(queue, job), queue, job);
}

}  // namespace unspool::gpu::sampling
