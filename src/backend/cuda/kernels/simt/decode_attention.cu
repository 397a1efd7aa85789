// Decode attention without tensor cores.

#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/team_attention.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

/// Each team's partial result for each query: a head's values, the softmax's peak and weight, and padding to 16 bytes.
template <int kHead>
struct Results {
  float of[Team<kHead>::kInBlock][TeamAttention<kHead>::kQueries][kHead + 4];
};

/// Split-KV flash attention for decode in fp32: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block takes one split of a token's keys for two queries of one KV head. Its teams (groups of lanes that share a
/// head; see Team) take a few keys at a time in turn, straight from the KV cache to registers. After a barrier the
/// block merges its teams' results in order, and the last block to arrive at an atomic counter merges the splits.
/// Latency is the limit for a few tokens, and memory bandwidth for many.
template <class T, int kHead>
__global__ void __launch_bounds__(Team<kHead>::kThreads, 1) decode_attention_kernel(DecodeAttentionParams params) {
  using Own = Team<kHead>;
  // Widening FP8 takes registers that Maxwell lacks for eight keys.
  using State = TeamAttention<kHead, std::is_same_v<T, E4M3> ? 4 : 8>;
  ptx::release_successor();
  const AttentionParams& p = params.attention;
  const int head_size = p.cache.head_size;
  const SplitJob<State::kQueries> job(params);
  ptx::await_predecessor();
  if (job.keys == 0) return;

  State state;
#pragma unroll
  for (int query = 0; query < State::kQueries; ++query) {
    const float* values = head_of(static_cast<const float*>(p.queries), p, job.row(query), job.head(query));
    state.queries[query] = load_slice<kHead>(values, head_size, query < job.queries);
  }
  const int warp_first = gpu::warp_index() * Own::kInWarp * State::kKeys;
#pragma unroll 1
  for (int round = 0; round + warp_first < job.keys; round += Own::kInBlock * State::kKeys) {
    const int first = round + Own::index() * State::kKeys;
    const int seen = job.keys - first;
    const T* keys = row_of(p.cache.tokens<T>(job.split->pages[first / kPageTokens], job.kv_head, 0),
                           first % kPageTokens, head_size);
    const auto slice_of = [&](int part, int i) {
      return load_slice<kHead>(row_of(keys, part * kPageTokens + i, head_size), head_size, i < seen);
    };
    state.absorb(
        p, [&](int i) { return slice_of(0, i); }, [&](int i) { return slice_of(1, i); }, job.sight_from(first),
        {job.head(0), job.head(job.queries - 1)});
  }

  auto& results = reinterpret_cast<Results<kHead>*>(ptx::shared_memory())->of;
#pragma unroll
  for (int query = 0; query < State::kQueries; ++query) {
    float* result = results[Own::index()][query];
#pragma unroll
    for (int j = 0; j < 4; ++j) store4(result + Own::column(j), state.output[query].quarters[j]);
    if (Own::lane() == 0) store2(result + kHead, state.peak[query], state.weight[query]);
  }
  job.template finish<float, kHead>(params, min(Own::kInBlock, divide_up(job.keys, State::kKeys)),
                                    [&](int team, int query) { return results[team][query]; });
}

}  // namespace

void decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params) {
  with_cache_type(format, params.attention.cache, [&](auto type) {
    with_head_capacity(params.attention.cache.head_size, [&](auto capacity) {
      constexpr int kHead = decltype(capacity)::value;
      const dim3 blocks = SplitJob<TeamAttention<kHead>::kQueries>::grid(params);
      gpu::launch("simt::decode_attention", decode_attention_kernel<decltype(type), kHead>,
                  {blocks, Team<kHead>::kThreads, sizeof(Results<kHead>)}, queue, params);
    });
  });
}

}  // namespace unspool::cuda::simt
