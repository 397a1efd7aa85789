// The log-softmax and the greedy choice, the draw, and the likeliest alternatives. All are bound by latency.

#include <cfloat>
#include <climits>

#include "backend/cuda/kernels/logit_chunk.cuh"
#include "backend/noise.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kThreads = LogitChunk::kThreads;
constexpr int kEach = LogitChunk::kEach;

__device__ Candidate no_candidate() { return {-INFINITY, INT_MAX}; }
__device__ bool precedes(Candidate a, Candidate b) {
  return a.value > b.value || (a.value == b.value && a.token < b.token);
}

struct First {
  __device__ Candidate operator()(Candidate a, Candidate b) const { return precedes(b, a) ? b : a; }
};

/// A sum of exponentials, as exp(peak) * sum. A NaN or +infinity among the terms makes the sum NaN.
struct Mass {
  float peak;
  float sum;
};

struct Summary {
  Mass mass;
  Candidate best;
};

struct MergeSummaries {
  __device__ Summary operator()(const Summary& a, const Summary& b) const {
    const float peak = fmaxf(a.mass.peak, b.mass.peak);
    const auto scaled = [peak](Mass mass) { return mass.sum * ptx::fast_exp2((mass.peak - peak) * kLog2E); };
    return {{peak, scaled(a.mass) + scaled(b.mass)}, First{}(a.best, b.best)};
  }
};

template <class T>
__device__ T (&scratch())[LogitChunk::kWarps] {
  return *reinterpret_cast<T(*)[LogitChunk::kWarps]>(ptx::shared_memory());
}

__device__ float2* partials_of(const SelectParams& p, int chunk) {
  return row_of(p.scratch.partials, LogitChunk::row() * LogitChunk::chunks() + chunk, PickResult::kMaxAlternatives);
}

__device__ void put(float2* to, Candidate candidate) { *to = {candidate.value, __int_as_float(candidate.token)}; }

__device__ Candidate get(const float2* from) {
  const float2 pair = ptx::load_coherent(from);
  return {pair.x, __float_as_int(pair.y)};
}

__device__ float logprob_of(float logit, const RowState& state) { return logit - state.peak - state.log_sum; }

__device__ void report(const SelectParams& p, const PickInput& pick, Candidate chosen) {
  if (pick.token_slot >= 0) p.token_slots[pick.token_slot] = max(chosen.token, 0);
  if (pick.result >= 0) p.results[pick.result].chosen = chosen;
}

__global__ void __launch_bounds__(kThreads) summarise_kernel(SelectParams p) {
  ptx::release_successor();
  const PickInput pick = p.picks[LogitChunk::row()];
  ptx::await_predecessor();
  const LogitChunk chunk(p, p.vocabulary);
  const Summary empty{{-FLT_MAX, 0}, no_candidate()};
  Summary summary = empty;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    summary.mass.peak = fmaxf(summary.mass.peak, chunk.values[i]);
    const int token = LogitChunk::token(i);
    if (token < p.choosable) summary.best = First{}(summary.best, {chunk.values[i], token});
  }
#pragma unroll
  for (const float value : chunk.values) summary.mass.sum += ptx::fast_exp2((value - summary.mass.peak) * kLog2E);
  summary = gpu::block_reduce(summary, MergeSummaries{}, scratch<Summary>());
  if (gpu::thread_index() == 0) {
    float2* partials = partials_of(p, static_cast<int>(blockIdx.x));
    put(partials, summary.best);
    partials[1] = {summary.mass.peak, summary.mass.sum};
  }
  if (!LogitChunk::finished_row(p)) return;

  summary = empty;
  for (int i = gpu::thread_index(); i < LogitChunk::chunks(); i += kThreads) {
    const float2 mass = ptx::load_coherent(partials_of(p, i) + 1);
    summary = MergeSummaries{}(summary, {{mass.x, mass.y}, get(partials_of(p, i))});
  }
  summary = gpu::block_reduce(summary, MergeSummaries{}, scratch<Summary>());
  if (gpu::thread_index() != 0) return;
  const bool finite = !isnan(summary.mass.sum) && summary.best.value > -INFINITY;
  const RowState state{summary.mass.peak, logf(summary.mass.sum), finite ? summary.best : Candidate{0, -1}, 0, 0, 0};
  p.scratch.states[LogitChunk::row()] = state;
  if (!finite) {
    report(p, pick, state.best);
  } else if (pick.forced >= 0) {
    report(p, pick, {logprob_of(LogitChunk::logits(p)[pick.forced], state), pick.forced});
  } else if (pick.temperature == 0) {
    report(p, pick, {logprob_of(state.best.value, state), state.best.token});
  }
}

__global__ void __launch_bounds__(kThreads) draw_kernel(SelectParams p) {
  ptx::release_successor();
  const PickInput pick = p.picks[LogitChunk::row()];
  ptx::await_predecessor();
  const RowState state = p.scratch.states[LogitChunk::row()];
  if (pick.temperature == 0 || state.best.token < 0) return;
  const LogitChunk chunk(p, p.choosable);
  Candidate winner = no_candidate();
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (chunk.values[i] == -INFINITY || ordered_key(chunk.values[i]) < state.floor) continue;
    const int token = LogitChunk::token(i);
    const float score = (chunk.values[i] - state.best.value) / pick.temperature + gumbel_noise(pick.key, token);
    winner = First{}(winner, {score, token});
  }
  winner = gpu::block_reduce(winner, First{}, scratch<Candidate>());
  if (gpu::thread_index() == 0) put(partials_of(p, static_cast<int>(blockIdx.x)), winner);
  if (!LogitChunk::finished_row(p)) return;

  winner = no_candidate();
  for (int i = gpu::thread_index(); i < LogitChunk::chunks(); i += kThreads)
    winner = First{}(winner, get(partials_of(p, i)));
  winner = gpu::block_reduce(winner, First{}, scratch<Candidate>());
  if (gpu::thread_index() == 0) report(p, pick, {logprob_of(LogitChunk::logits(p)[winner.token], state), winner.token});
}

/// Gives thread 0 the first `count` candidates in order. offer(visit) visits this thread's candidates.
template <class Offer, class Take>
__device__ void take_first(int count, Offer offer, Take take) {
  Candidate previous{INFINITY, -1};
  for (int rank = 0; rank < count; ++rank) {
    Candidate next = no_candidate();
    offer([&](Candidate candidate) {
      if (precedes(previous, candidate)) next = First{}(next, candidate);
    });
    previous = gpu::block_reduce(next, First{}, scratch<Candidate>());
    if (gpu::thread_index() == 0) take(rank, previous);
    __syncthreads();
  }
}

__global__ void __launch_bounds__(kThreads) alternatives_kernel(SelectParams p) {
  ptx::release_successor();
  const PickInput pick = p.picks[LogitChunk::row()];
  ptx::await_predecessor();
  const RowState state = p.scratch.states[LogitChunk::row()];
  const int count = pick.alternatives;
  if (count == 0 || state.best.token < 0) return;
  const LogitChunk chunk(p, p.choosable);
  take_first(
      count,
      [&](auto visit) {
#pragma unroll
        for (int i = 0; i < kEach; ++i) visit({chunk.values[i], LogitChunk::token(i)});
      },
      [&](int rank, Candidate candidate) { put(partials_of(p, static_cast<int>(blockIdx.x)) + rank, candidate); });
  if (!LogitChunk::finished_row(p)) return;

  take_first(
      count,
      [&](auto visit) {
        for (int i = gpu::thread_index(); i < LogitChunk::chunks() * count; i += kThreads) {
          visit(get(partials_of(p, i / count) + i % count));
        }
      },
      [&](int rank, Candidate candidate) {
        p.results[pick.result].alternatives[rank] = {logprob_of(candidate.value, state), candidate.token};
      });
}

}  // namespace

SelectScratch SelectScratch::carve(gpu::Carver& carver, int picks, int vocabulary) {
  const auto rows = static_cast<std::size_t>(picks);
  return {carver.take<RowState>(rows), carver.take<int>(rows), carver.take<unsigned long long>(rows * kHistogramBins),
          carver.take<float2>(rows * divide_up(vocabulary, LogitChunk::kTokens) * PickResult::kMaxAlternatives)};
}

void select_tokens(const gpu::Queue& queue, const SelectNeeds& needs, const SelectParams& params) {
  const gpu::LaunchShape shape{LogitChunk::grid(params), kThreads, LogitChunk::kWarps * sizeof(Summary)};
  gpu::launch("summarise", summarise_kernel, shape, queue, params);
  if (needs.top_k) apply_filter(queue, Filter::kTopK, params);
  if (needs.top_p) apply_filter(queue, Filter::kTopP, params);
  if (needs.sampling) gpu::launch("draw", draw_kernel, shape, queue, params);
  if (needs.alternatives) gpu::launch("alternatives", alternatives_kernel, shape, queue, params);
}

}  // namespace unspool::cuda
