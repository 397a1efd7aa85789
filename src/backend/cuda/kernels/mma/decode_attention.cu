// Decode attention on tensor cores, with a block for each split.

#include <algorithm>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/split_pages.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

struct Params {
  DecodeAttentionParams split;
  /// How many pages a warp holds at once: 1 or 2.
  int stages;
};

/// Split-KV flash attention for decode: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block takes one split of a token's keys for one KV head, with up to 16 queries as the rows of the product. Its
/// warps take the split's pages in turn, each through shared memory of its own. On Hopper they load their first pages
/// while the previous kernel still runs, except pages that this pass writes. After a barrier the block merges its
/// warps' results in order, and the last block to arrive at an atomic counter merges the splits. Latency is the limit.
template <class T, class C, int kHead, int kWarps>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) decode_attention_kernel(Params params) {
  using Pages = SplitPages<T, C, kHead, kWarps>;
  ptx::require_mma<T>();
  ptx::release_successor();
  const AttentionParams& p = params.split.attention;
  const DecodeJob job(params.split);
  const int old_keys = job.split->old_keys;
  const C* const first_pages[] = {Pages::keys_of(p, job, 0), Pages::keys_of(p, job, 1)};
  const auto load_first_pages = [&](bool old) {
#pragma unroll
    for (int round = 0; round < 2; ++round) {
      if (round < params.stages && (Pages::first_key(round) + kPageTokens <= old_keys) == old) {
        Pages::load(p, job.keys, round, round, first_pages[round]);
      }
    }
  };
  load_first_pages(true);
  ptx::await_predecessor();
  if (job.keys == 0) return;
  load_first_pages(false);

  // A warp's results replace its first page.
  const auto results_of = [](int warp) { return row_of(ptx::shared_memory(), warp, Pages::kPageBytes); };
  if (Pages::first_key(0) < job.keys) {
    typename Pages::State state;
    Pages::load_queries(p, job, state);
#pragma unroll 1
    for (int round = 0; Pages::first_key(round) < job.keys; ++round) {
      const int stage = round & (params.stages - 1);
      ptx::commit_copies();
      ptx::await_copies<0>();
      Pages::absorb(p, job, round, stage, state);
      const int next = round + params.stages;
      if (next < Pages::kRounds) Pages::load(p, job.keys, next, stage, Pages::keys_of(p, job, next));
    }
    Pages::share_results(state, job.queries, results_of(gpu::warp_index()));
  }
  job.finish<T, kHead>(params.split, Pages::busy_warps(job),
                       [&](int from, int query) { return Pages::result(results_of(from), query); });
}

template <class T, class C, int kHead, int kWarps>
void launch_splits(const gpu::Queue& queue, const DecodeAttentionParams& params) {
  // Warps that would have no page are left out, so that more blocks of short sequences run at once.
  const int warps = std::min(kWarps, params.most_pages);
  const int stage_bytes = warps * SplitPages<T, C, kHead, kWarps>::kPageBytes;
  const int stages = params.most_pages > kWarps && 2 * stage_bytes <= queue.limits.shared_bytes ? 2 : 1;
  gpu::launch("mma::decode_attention", decode_attention_kernel<T, C, kHead, kWarps>,
              {DecodeJob::grid(params), warps * gpu::kWarpSize, stages * stage_bytes}, queue, Params{params, stages});
}

}  // namespace

void decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params) {
  if (try_persistent_attention(queue, format, params)) return;
  with_cache_types(format, params.attention.cache, [&](auto type, auto cached, auto capacity) {
    using T = decltype(type);
    using C = decltype(cached);
    constexpr int kHead = decltype(capacity)::value;
    constexpr int kWarps = kSplitWarps<kHead>;
    // Turing has only f16, and 64 KB of shared memory.
    if constexpr (std::is_same_v<T, gpu::F16> && kHead >= 128) {
      if (kWarps * SplitPages<T, C, kHead, kWarps>::kPageBytes > queue.limits.shared_bytes) {
        return launch_splits<T, C, kHead, kWarps / 2>(queue, params);
      }
    }
    launch_splits<T, C, kHead, kWarps>(queue, params);
  });
}

}  // namespace unspool::cuda::mma
