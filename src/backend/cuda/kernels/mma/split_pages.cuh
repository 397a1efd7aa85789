#pragma once

// What both kernels of decode attention on tensor cores do with a split, so that they give the same bits. A block's
// warps take its pages in turn, one each in a round, through buffers of their own in shared memory.

#include "backend/cuda/kernels/mma/warp_attention.cuh"

namespace unspool::cuda::mma {

using DecodeJob = SplitJob<16>;

/// Unless shared memory is short.
template <int kHead>
inline constexpr int kSplitWarps = kHead <= 128 ? 8 : 4;

/// T is the type of activations, and C that of the KV cache.
template <class T, class C, int kHead, int kWarps>
struct SplitPages {
  using State = WarpAttention<T, kHead>;

  static constexpr int kRounds = KeySplit::kPages / kWarps;
  static constexpr int kPartBytes = kPageTokens * kTokenBytes<kHead>;
  /// The keys of a page, and then its values.
  static constexpr int kPageBytes = 2 * kPartBytes;
  /// A query's values, peak and weight.
  static constexpr int kResultBytes = kPageBytes / 16;

  __device__ static int first_key(int round) { return (round * kWarps + gpu::warp_index()) * kPageTokens; }
  __device__ static int busy_warps(const DecodeJob& job) { return min(kWarps, divide_up(job.keys, kPageTokens)); }
  __device__ static ptx::SharedAddress buffer(int stage) {
    return ptx::shared_base() + (stage * kWarps + gpu::warp_index()) * kPageBytes;
  }
  __device__ static const C* keys_of(const AttentionParams& p, const DecodeJob& job, int round) {
    return p.cache.tokens<C>(job.split->pages[round * kWarps + gpu::warp_index()], job.kv_head, 0);
  }

  __device__ __forceinline__ static void load(const AttentionParams& p, int job_keys, int round, int stage,
                                              const C* keys) {
    const int real_tokens = job_keys - first_key(round);
    if (real_tokens <= 0) return;
    const int head_size = p.cache.head_size;
    load_page<kHead>(buffer(stage), keys, head_size, real_tokens);
    load_page<kHead>(buffer(stage) + kPartBytes, row_of(keys, kPageTokens, head_size), head_size, real_tokens);
  }

  __device__ __forceinline__ static void load_queries(const AttentionParams& p, const DecodeJob& job, State& state) {
    const T* queries = head_of(static_cast<const T*>(p.queries), p, job.first_row, job.first_head);
    state.load_queries(queries, job.across_rows != 0 ? p.stride() : p.cache.head_size, job.queries, p.cache.head_size);
  }

  /// For a page whose copies this lane has awaited. Its buffer is free on return.
  __device__ __forceinline__ static void absorb(const AttentionParams& p, const DecodeJob& job, int round, int stage,
                                                State& state) {
    const int upper = gpu::lane_index() / 4;
    widen_page<T, C, kHead>(buffer(stage));
    widen_page<T, C, kHead>(buffer(stage) + kPartBytes);
    ptx::sync_warp();
    state.template absorb<kPageTokens>(
        p, buffer(stage), buffer(stage) + kPartBytes, job.sight_from(first_key(round)),
        {job.head(min(upper, job.queries - 1)), job.head(min(upper + 8, job.queries - 1))});
    ptx::sync_warp();
  }

  __device__ static float* result(char* first, int query) {
    return reinterpret_cast<float*>(row_of(first, query, kResultBytes));
  }

  /// Writes a warp's results from `first` on, in the form that SplitJob::merge_block() takes.
  __device__ __forceinline__ static void share_results(const State& state, int queries, char* first) {
    const float2 weight = state.total_weight();
    const int lane = gpu::lane_index();
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      if (lane / 4 + 8 * lower >= queries) break;
      auto* row = reinterpret_cast<float2*>(result(first, lane / 4 + 8 * lower));
#pragma unroll
      for (int i = 0; i < kHead / 8; ++i) {
        const float4 piece = state.output[i];
        row[4 * i + lane % 4] = lower != 0 ? float2{piece.z, piece.w} : float2{piece.x, piece.y};
      }
      if (lane % 4 == 0) row[kHead / 2] = lower != 0 ? float2{state.peak.y, weight.y} : float2{state.peak.x, weight.x};
    }
  }
};

}  // namespace unspool::cuda::mma
