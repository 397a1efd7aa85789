// Decode attention on tensor cores.

#include <algorithm>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/warp_attention.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kQueries = 16;

template <int kHead>
struct Buffers {
  static constexpr int kPartBytes = kPageTokens * kTokenBytes<kHead>;
  /// The keys of a page, and then its values.
  static constexpr int kPageBytes = 2 * kPartBytes;

  /// A warp's result replaces its first page.
  __device__ static float* result(int warp, int query) {
    return reinterpret_cast<float*>(row_of(ptx::shared_memory(), warp * kQueries + query, kPageBytes / kQueries));
  }
};

struct Params {
  DecodeAttentionParams split;
  /// How many pages a warp holds at once: 1 or 2.
  int stages;
};

/// Writes a warp's partial result to shared memory, in the form that SplitJob::finish() merges.
template <class T, int kHead>
__device__ __forceinline__ void share_result(const WarpAttention<T, kHead>& state, int queries) {
  const float2 weight = state.total_weight();
  const int lane = gpu::lane_index();
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    if (lane / 4 + 8 * lower >= queries) break;
    auto* row = reinterpret_cast<float2*>(Buffers<kHead>::result(gpu::warp_index(), lane / 4 + 8 * lower));
#pragma unroll
    for (int i = 0; i < kHead / 8; ++i) {
      const float4 piece = state.output[i];
      row[4 * i + lane % 4] = lower != 0 ? float2{piece.z, piece.w} : float2{piece.x, piece.y};
    }
    if (lane % 4 == 0) row[kHead / 2] = lower != 0 ? float2{state.peak.y, weight.y} : float2{state.peak.x, weight.x};
  }
}

/// Split-KV flash attention for decode: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block takes one split of a token's keys for one KV head, with up to 16 queries as the rows of the product. Its
/// warps take the split's pages in turn, each through shared memory of its own. On Hopper they load their first pages
/// while the previous kernel still runs, except pages that this pass writes. After a barrier the block merges its
/// warps' results in order, and the last block to arrive at an atomic counter merges the splits. Latency is the limit
/// for a few tokens, and memory bandwidth for many.
template <class T, int kHead, int kWarps>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) decode_attention_kernel(Params params) {
  using B = Buffers<kHead>;
  constexpr int kRounds = KeySplit::kPages / kWarps;
  ptx::require_mma<T>();
  ptx::release_successor();
  const AttentionParams& p = params.split.attention;
  const SplitJob<kQueries> job(params.split);
  const int old_keys = job.split->old_keys;
  const int warp = gpu::warp_index();

  const auto first_key = [&](int round) { return (round * kWarps + warp) * kPageTokens; };
  const auto keys_of = [&](int round) {
    return p.cache.tokens<T>(job.split->pages[round * kWarps + warp], job.kv_head, 0);
  };
  const auto buffer = [&](int round) {
    return ptx::shared_base() + ((round & (params.stages - 1)) * kWarps + warp) * B::kPageBytes;
  };
  const auto load = [&](int round, const T* keys) {
    const int real_tokens = job.keys - first_key(round);
    if (real_tokens <= 0) return;
    const int head_size = p.cache.head_size;
    load_page<kHead>(buffer(round), keys, head_size, real_tokens);
    load_page<kHead>(buffer(round) + B::kPartBytes, row_of(keys, kPageTokens, head_size), head_size, real_tokens);
  };
  const T* const first_pages[] = {keys_of(0), keys_of(1)};
  const auto load_first_pages = [&](bool old) {
#pragma unroll
    for (int round = 0; round < 2; ++round) {
      if (round < params.stages && (first_key(round) + kPageTokens <= old_keys) == old) load(round, first_pages[round]);
    }
  };
  load_first_pages(true);
  ptx::await_predecessor();
  if (job.keys == 0) return;
  load_first_pages(false);

  if (first_key(0) < job.keys) {
    WarpAttention<T, kHead> state;
    const T* queries = head_of(static_cast<const T*>(p.queries), p, job.first_row, job.first_head);
    state.load_queries(queries, job.across_rows != 0 ? p.stride() : p.cache.head_size, job.queries, p.cache.head_size);
    const int upper = gpu::lane_index() / 4;
    const int2 heads{job.head(min(upper, job.queries - 1)), job.head(min(upper + 8, job.queries - 1))};
#pragma unroll 1
    for (int round = 0; first_key(round) < job.keys; ++round) {
      ptx::commit_copies();
      ptx::await_copies<0>();
      ptx::sync_warp();
      state.template absorb<kPageTokens>(p, buffer(round), buffer(round) + B::kPartBytes,
                                         job.sight_from(first_key(round)), heads);
      ptx::sync_warp();
      if (round + params.stages < kRounds) load(round + params.stages, keys_of(round + params.stages));
    }
    share_result(state, job.queries);
  }
  job.finish<T, kHead>(params.split, min(kWarps, divide_up(job.keys, kPageTokens)),
                       [](int from, int query) { return B::result(from, query); });
}

template <class T, int kHead, int kWarps>
void launch_splits(const gpu::Queue& queue, const DecodeAttentionParams& params) {
  // Warps that would have no page are left out, so that more blocks of short sequences run at once.
  const int warps = std::min(kWarps, params.most_pages);
  const int stage_bytes = warps * Buffers<kHead>::kPageBytes;
  const int stages = params.most_pages > kWarps && 2 * stage_bytes <= queue.limits.shared_bytes ? 2 : 1;
  gpu::launch("mma::decode_attention", decode_attention_kernel<T, kHead, kWarps>,
              {SplitJob<kQueries>::grid(params), warps * gpu::kWarpSize, stages * stage_bytes}, queue,
              Params{params, stages});
}

}  // namespace

void decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params) {
  with_half_type(format, [&](auto type) {
    with_head_capacity(params.attention.cache.head_size, [&](auto capacity) {
      using T = decltype(type);
      constexpr int kHead = decltype(capacity)::value;
      constexpr int kWarps = kHead <= 128 ? 8 : 4;
      // Turing has only f16, and 64 KB of shared memory.
      if constexpr (std::is_same_v<T, gpu::F16> && kHead >= 128) {
        if (kWarps * Buffers<kHead>::kPageBytes > queue.limits.shared_bytes) {
          return launch_splits<T, kHead, kWarps / 2>(queue, params);
        }
      }
      launch_splits<T, kHead, kWarps>(queue, params);
    });
  });
}

}  // namespace unspool::cuda::mma
