// Finds the threshold of top-k or top-p without sorting. Each of three launches settles the next 11 or 10 bits of the
// threshold's ordered key from a histogram, of counts for top-k and of probability for top-p. Probability is in
// integers, so the order of the atomic additions does not matter. Bound by latency.

#include "backend/cuda/kernels/logit_chunk.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

using Amount = unsigned long long;

constexpr int kThreads = LogitChunk::kThreads;
constexpr int kBinsEach = kHistogramBins / kThreads;
/// The likeliest token weighs 2^40. Shared memory adds 32 bits at a time, so a weight goes in as two halves.
constexpr int kHalfBits = 20;

struct Shared {
  unsigned low[kHistogramBins];
  unsigned high[kHistogramBins];
  Amount scan[LogitChunk::kWarps];
};

struct Params {
  SelectParams select;
  Filter filter;
  /// This launch settles the key's bits from `shift` up to `settled`.
  int shift;
  int settled;
};

__device__ void count_chunk(const Params& p, const PickInput& pick, const RowState& state, Shared& shared) {
  const LogitChunk chunk(p.select, p.select.choosable);
#pragma unroll
  for (int i = 0; i < LogitChunk::kEach; ++i) {
    const std::uint32_t key = ordered_key(chunk.values[i]);
    const bool matches = p.settled == 32 || key >> p.settled == state.prefix >> p.settled;
    if (LogitChunk::token(i) >= p.select.choosable || key < state.floor || !matches) continue;
    const Amount weight =
        p.filter == Filter::kTopK
            ? 1
            : static_cast<Amount>(expf((chunk.values[i] - state.best.value) / pick.temperature) * 0x1p40F);
    const std::uint32_t bin = key >> p.shift & ((1U << (p.settled - p.shift)) - 1);
    const auto low = static_cast<unsigned>(weight & ((1U << kHalfBits) - 1));
    const auto high = static_cast<unsigned>(weight >> kHalfBits);
    if (low != 0) atomicAdd(&shared.low[bin], low);
    if (high != 0) atomicAdd(&shared.high[bin], high);
  }
}

/// Finds the bin in which the weight, summed from the top, reaches its goal, and leaves the histogram at zero.
__device__ void settle_bits(const Params& p, const PickInput& pick, RowState state, Amount* histogram, Shared& shared) {
  const int top_bin = kHistogramBins - 1 - gpu::thread_index() * kBinsEach;
  Amount weights[kBinsEach];
  Amount own = 0;
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) {
    weights[i] = ptx::load_coherent(histogram + top_bin - i);
    own += weights[i];
  }
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) histogram[top_bin - i] = 0;
  const gpu::Scanned<Amount> scanned = gpu::block_scan(own, gpu::Sum{}, shared.scan);

  Amount goal = state.remaining;
  if (p.settled == 32) {
    const auto share = static_cast<Amount>(ceil(static_cast<double>(scanned.total) * pick.top_p));
    goal = p.filter == Filter::kTopK ? pick.top_k : max(share, Amount{1});
    state.prefix = 0;
  }
  Amount above = scanned.inclusive - own;
#pragma unroll
  for (int i = 0; i < kBinsEach; ++i) {
    if (above < goal && goal <= above + weights[i]) {
      state.prefix |= static_cast<std::uint32_t>(top_bin - i) << p.shift;
      state.remaining = goal - above;
      if (p.shift == 0) state.floor = state.prefix;
      p.select.scratch.states[LogitChunk::row()] = state;
    }
    above += weights[i];
  }
}

__global__ void __launch_bounds__(kThreads) filter_kernel(Params p) {
  ptx::release_successor();
  const PickInput pick = p.select.picks[LogitChunk::row()];
  Shared& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  for (int bin = gpu::thread_index(); bin < kHistogramBins; bin += kThreads) shared.low[bin] = shared.high[bin] = 0;
  __syncthreads();
  ptx::await_predecessor();
  const RowState state = p.select.scratch.states[LogitChunk::row()];
  const bool wanted = p.filter == Filter::kTopK ? pick.top_k > 0 : pick.top_p < 1;
  if (!wanted || state.best.token < 0) return;

  count_chunk(p, pick, state, shared);
  __syncthreads();
  Amount* histogram = row_of(p.select.scratch.histograms, LogitChunk::row(), kHistogramBins);
  for (int bin = gpu::thread_index(); bin < kHistogramBins; bin += kThreads) {
    const Amount weight = (Amount{shared.high[bin]} << kHalfBits) + shared.low[bin];
    if (weight != 0) atomicAdd(histogram + bin, weight);
  }
  if (LogitChunk::finished_row(p.select)) settle_bits(p, pick, state, histogram, shared);
}

}  // namespace

void apply_filter(const gpu::Queue& queue, Filter filter, const SelectParams& params) {
  int settled = 32;
  for (const int shift : {21, 10, 0}) {
    gpu::launch("filter", filter_kernel, {LogitChunk::grid(params), kThreads, sizeof(Shared)}, queue,
                Params{params, filter, shift, settled});
    settled = shift;
  }
}

}  // namespace unspool::cuda
