// Decode attention on tensor cores, for more splits than the card has room for at once.

#include <algorithm>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/split_pages.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kStages = 2;
constexpr int kMergingThreads = 256;
/// On each multiprocessor.
constexpr int kMergingBlocks = 4;

struct Params {
  DecodeAttentionParams split;
  /// DecodeJob::grid() has so many jobs for each split.
  int tiles;
  int most_queries;
};

/// Without those at the end that only pad a graph's size, which may be a third of all.
template <int kWarps>
__device__ __forceinline__ int count_real_splits(const DecodeAttentionParams& all) {
  int count = 0;
#pragma unroll 4
  for (int i = gpu::thread_index(); i < all.split_count; i += kWarps * gpu::kWarpSize) {
    if (all.splits[i].keys > 0) count = i + 1;
  }
  count = gpu::block_reduce(count, gpu::Max{}, *reinterpret_cast<int(*)[kWarps]>(ptx::shared_memory()));
  __syncthreads();
  return count;
}

/// decode_attention_kernel() without its pauses, and with the same bits.
///
/// A block stays on its multiprocessor, and takes a run of jobs. As soon as a warp has used a page it starts to load
/// the next one for that buffer, which may be the next job's, so memory stays busy while the block merges its warps'
/// results between two barriers. Memory bandwidth is the limit.
template <class T, class C, int kHead>
__global__ void __launch_bounds__(kSplitWarps<kHead>* gpu::kWarpSize, kHead == 64 ? 2 : 1)
    persistent_attention_kernel(Params params) {
  constexpr int kWarps = kSplitWarps<kHead>;
  using Pages = SplitPages<T, C, kHead, kWarps>;
  // Only cards that have bf16 have the shared memory.
  ptx::require_mma<gpu::BF16>();
  ptx::release_successor();
  const AttentionParams& p = params.split.attention;
  const std::int64_t jobs = std::int64_t{count_real_splits<kWarps>(params.split)} * params.tiles;
  const auto end = static_cast<int>(jobs * (blockIdx.x + 1) / gridDim.x);
  auto index = static_cast<int>(jobs * blockIdx.x / gridDim.x);
  if (index == end) return ptx::await_predecessor();
  const auto job_at = [&](int at) { return DecodeJob(params.split, at / params.tiles, at % params.tiles); };
  const auto results_of = [&](int warp) {
    return row_of(ptx::shared_memory() + kStages * kWarps * Pages::kPageBytes, warp * params.most_queries,
                  Pages::kResultBytes);
  };

  DecodeJob job = job_at(index);
  const int old_keys = job.split->old_keys;
#pragma unroll 1
  for (int turn = 0; turn < 2 * kStages; ++turn) {
    if (turn == kStages) ptx::await_predecessor();
    const int round = turn % kStages;
    if ((Pages::first_key(round) + kPageTokens <= old_keys) == (turn < kStages)) {
      Pages::load(p, job.keys, round, round, Pages::keys_of(p, job, round));
    }
    ptx::commit_copies();
  }
  // What a job reads from global memory is asked for a job ahead, or during the merge before it.
  const auto job_after = [&](int at) {
    DecodeJob after = job_at(min(at + 1, end - 1));
    if (at + 1 >= end) after.keys = 0;
    return after;
  };
  typename Pages::State state;
  Pages::load_queries(p, job, state);
#pragma unroll 1
  for (DecodeJob next = job_after(index); index < end; ++index) {
    state.restart();
#pragma unroll 1
    for (int round = 0; round < Pages::kRounds; ++round) {
      const int coming = (round + kStages) % Pages::kRounds;
      const bool is_own = round + kStages < Pages::kRounds;
      const C* keys = is_own ? Pages::keys_of(p, job, coming) : Pages::keys_of(p, next, coming);
      ptx::await_copies<kStages - 1>();
      if (Pages::first_key(round) < job.keys) Pages::absorb(p, job, round, round % kStages, state);
      Pages::load(p, is_own ? job.keys : next.keys, coming, round % kStages, keys);
      ptx::commit_copies();
    }
    const DecodeJob done = job;
    job = next;
    Pages::load_queries(p, job, state);
    next = job_after(index + 1);
    if (done.keys == 0) continue;
    __syncthreads();
    if (Pages::first_key(0) < done.keys) Pages::share_results(state, done.queries, results_of(gpu::warp_index()));
    done.merge_block<T, kHead>(params.split, Pages::busy_warps(done),
                               [&](int from, int query) { return Pages::result(results_of(from), query); });
  }
}

/// Merges each token's splits in order.
///
/// Block (x, y) looks at a run of up to 32 splits, one in each lane, and takes tile y of the tokens that start there.
/// So all blocks run at once. Threads do not synchronise, and latency is the limit.
template <class T, int kHead>
__global__ void __launch_bounds__(kMergingThreads, kMergingBlocks) merge_splits_kernel(DecodeAttentionParams params) {
  ptx::require_mma<gpu::BF16>();
  ptx::release_successor();
  const int run = divide_up(params.split_count, static_cast<int>(gridDim.x));
  const int first = static_cast<int>(blockIdx.x) * run;
  const auto job_at = [&](int i) {
    return DecodeJob(params, min(first + i, params.split_count - 1), static_cast<int>(blockIdx.y));
  };
  const int lane = gpu::lane_index();
  const DecodeJob own = job_at(min(lane, run - 1));
  unsigned starts = ptx::ballot(lane < run && own.keys > 0 && own.splits > 1 && own.first_split == first + lane);
  ptx::await_predecessor();
#pragma unroll 1
  for (; starts != 0; starts &= starts - 1) job_at(__ffs(starts) - 1).template merge_splits<T, kHead>(params);
}

}  // namespace

bool try_persistent_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params) {
  const dim3 grid = DecodeJob::grid(params);
  const int group = params.attention.group();
  const int most_queries = group == 1 ? params.most_rows : std::min(group, 16);
  bool launched = false;
  with_cache_types(format, params.attention.cache, [&](auto type, auto cached, auto capacity) {
    using T = decltype(type);
    using C = decltype(cached);
    constexpr int kHead = decltype(capacity)::value;
    constexpr int kWarps = kSplitWarps<kHead>;
    using Pages = SplitPages<T, C, kHead, kWarps>;
    const int bytes = kWarps * (kStages * Pages::kPageBytes + most_queries * Pages::kResultBytes);
    const int room = queue.limits.multiprocessors * (queue.limits.shared_bytes / bytes);
    // Blocks with few pages are small, and many of them run at once.
    launched = room > 0 && params.most_pages > kWarps && grid.x * grid.y > static_cast<unsigned>(2 * room);
    if (!launched) return;
    gpu::launch("mma::persistent_attention", persistent_attention_kernel<T, C, kHead>,
                {dim3(room), kWarps * gpu::kWarpSize, bytes}, queue,
                Params{params, static_cast<int>(grid.y), most_queries});
    const int run = std::clamp(
        divide_up(static_cast<int>(grid.x * grid.y), kMergingBlocks * queue.limits.multiprocessors), 1, gpu::kWarpSize);
    const dim3 merging(divide_up(params.split_count, run), grid.y);
    gpu::launch("mma::merge_splits", merge_splits_kernel<T, kHead>, {merging, kMergingThreads}, queue, params);
  });
  return launched;
}

}  // namespace unspool::cuda::mma
