// Attention for generated tokens. A block takes one split of a token's keys for one KV head, with up to 16 of its query
// heads as the rows of the product. Warps take the split's pages in turn and load them before the previous kernel has
// ended, except those that it writes. The warps' parts are merged in order, and then the splits' parts, by the last
// block to finish. Latency is the limit for a few tokens, and memory for many.

#include "backend/cuda/kernels/warp_attention.cuh"
#include "gpu/block/collectives.cuh"
#include "gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kQueries = 16;

template <int kHead>
struct Block {
  static constexpr int kWarps = kHead <= 128 ? 8 : 4;
  static constexpr int kThreads = kWarps * gpu::kWarpSize;
  static constexpr int kRounds = KeySplit::kPages / kWarps;
  static constexpr int kPartBytes = kPageTokens * kTokenBytes<kHead>;
  /// A warp's result replaces its first page: a row for each query, with the peak and the weight after the values.
  static constexpr int kResultStride = 2 * kPartBytes / kQueries / static_cast<int>(sizeof(float));

  /// The keys of a page, and then its values.
  __device__ static ptx::SharedAddress page(int stage, int warp) {
    return ptx::shared_base() + (stage * kWarps + warp) * 2 * kPartBytes;
  }
  __device__ static float* result(int warp, int query) {
    return row_of(reinterpret_cast<float*>(ptx::shared_memory()), warp * kQueries + query, kResultStride);
  }
};

struct Params {
  SplitAttentionParams split;
  /// How many pages a warp holds at once: 1 or 2.
  int stages;
};

/// Four columns of attention over some of the keys, not yet divided by the weight.
struct Part {
  float4 output;
  float peak;
  float weight;
};

template <int kUnroll, class Load>
__device__ __forceinline__ Part merge(int count, Load load) {
  Part merged{{}, -FLT_MAX, 0};
  for (int first = 0; first < count; first += kUnroll) {
    Part parts[kUnroll];
    float peak = merged.peak;
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) parts[i] = first + i < count ? load(first + i) : Part{{}, -FLT_MAX, 0};
#pragma unroll
    for (const Part& part : parts) peak = fmaxf(peak, part.peak);
    const float keep = ptx::fast_exp2(merged.peak - peak);
    merged = {merged.output * keep, peak, merged.weight * keep};
#pragma unroll
    for (const Part& part : parts) {
      const float share = ptx::fast_exp2(part.peak - peak);
      merged = {merged.output + part.output * share, peak, fmaf(part.weight, share, merged.weight)};
    }
  }
  return merged;
}

template <class T, int kHead>
__device__ __forceinline__ void share_result(const WarpAttention<T, kHead>& state, int queries) {
  const float2 weight = state.total_weight();
  const int lane = gpu::lane_index();
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    if (lane / 4 + 8 * lower >= queries) break;
    auto* row = reinterpret_cast<float2*>(Block<kHead>::result(gpu::warp_index(), lane / 4 + 8 * lower));
#pragma unroll
    for (int i = 0; i < kHead / 8; ++i) {
      const float4 piece = state.output[i];
      row[4 * i + lane % 4] = lower != 0 ? float2{piece.z, piece.w} : float2{piece.x, piece.y};
    }
    if (lane % 4 == 0) row[kHead / 2] = lower != 0 ? float2{state.peak.y, weight.y} : float2{state.peak.x, weight.x};
  }
}

template <class T, int kHead>
__global__ void __launch_bounds__(Block<kHead>::kThreads) split_attention_kernel(Params params) {
  using B = Block<kHead>;
  ptx::release_successor();
  const SplitAttentionParams& all = params.split;
  const AttentionParams& p = all.attention;
  const int head_size = p.cache.head_size;
  const int query_tiles = divide_up(p.group(), kQueries);
  const int kv_head = static_cast<int>(blockIdx.y) / query_tiles;
  const int in_group = static_cast<int>(blockIdx.y) % query_tiles * kQueries;
  const int first_head = kv_head * p.group() + in_group;
  const int queries = min(kQueries, p.group() - in_group);
  const auto own_split = static_cast<int>(blockIdx.x);
  const KeySplit* split = all.splits + own_split;
  const int row = split->row;
  const int keys = split->keys;
  const int old_keys = split->old_keys;
  const int split_count = split->count;
  const int first_split = own_split - split->index;
  const int warp = gpu::warp_index();
  int pages[B::kRounds];
#pragma unroll
  for (int round = 0; round < B::kRounds; ++round) pages[round] = split->pages[round * B::kWarps + warp];

  const auto first_key = [&](int round) { return (round * B::kWarps + warp) * kPageTokens; };
  const auto is_old = [&](int round) { return first_key(round) + kPageTokens <= old_keys; };
  const auto buffer = [&](int round) { return B::page(round & (params.stages - 1), warp); };
  const auto load = [&](int round) {
    const int real_tokens = keys - first_key(round);
    if (real_tokens <= 0) return;
    load_page<kHead>(buffer(round), p.cache.tokens(pages[round], kv_head, 0), head_size, real_tokens);
    load_page<kHead>(buffer(round) + B::kPartBytes, p.cache.tokens(pages[round], kv_head, 1), head_size, real_tokens);
  };
  if (is_old(0)) load(0);
  if (params.stages > 1 && is_old(1)) load(1);
  ptx::await_predecessor();
  if (keys == 0) return;
  if (!is_old(0)) load(0);
  if (params.stages > 1 && !is_old(1)) load(1);

  if (first_key(0) < keys) {
    WarpAttention<T, kHead> state;
    state.load_queries(row_of(row_of(p.queries, row, p.stride()), first_head, head_size), head_size, queries,
                       head_size);
#pragma unroll
    for (int round = 0; round < B::kRounds; ++round) {
      const int seen = keys - first_key(round);
      if (seen <= 0) break;
      ptx::commit_copies();
      ptx::await_copies<0>();
      ptx::sync_warp();
      state.template absorb<kPageTokens>(buffer(round), buffer(round) + B::kPartBytes, {seen, seen}, p.scale);
      ptx::sync_warp();
      if (params.stages == 1 && round + 1 < B::kRounds) load(round + 1);
      if (params.stages == 2 && round + 2 < B::kRounds) load(round + 2);
    }
    share_result(state, queries);
  }
  __syncthreads();

  const auto for_own_columns = [&](auto visit) {
    for (int i = gpu::thread_index(); i < queries * (kHead / 4); i += B::kThreads) {
      if (i % (kHead / 4) * 4 < head_size) visit(i / (kHead / 4), i % (kHead / 4) * 4);
    }
  };
  const auto store_output = [&](int query, int column, const Part& part) {
    store4_as<T>(row_of(row_of(p.output, row, p.stride()), first_head + query, head_size) + column,
                 part.output * ptx::fast_reciprocal(part.weight));
  };
  const auto slot = [&](int split_index, int query) { return split_index * p.heads + first_head + query; };

  if (first_head == 0 && own_split == first_split) clear_padding(p, row, gpu::thread_index(), B::kThreads);
  for_own_columns([&](int query, int column) {
    const Part part = merge<B::kWarps>(min(B::kWarps, divide_up(keys, kPageTokens)), [&](int from) {
      const float* result = B::result(from, query);
      return Part{load4(result + column), result[kHead], result[kHead + 1]};
    });
    if (split_count == 1) return store_output(query, column, part);
    store4(row_of(all.partial_outputs, slot(own_split, query), head_size) + column, part.output);
    if (column == 0) all.partial_weights[slot(own_split, query)] = {part.peak, part.weight};
  });
  if (split_count == 1 || !gpu::arrive_last(all.arrivals + slot(first_split, 0), split_count)) return;

  for_own_columns([&](int query, int column) {
    store_output(query, column, merge<8>(split_count, [&](int from) {
                   const int at = slot(first_split + from, query);
                   const float* output = row_of(all.partial_outputs, at, head_size) + column;
                   const float2 weight = ptx::load_coherent(all.partial_weights + at);
                   return Part{ptx::load_coherent(reinterpret_cast<const float4*>(output)), weight.x, weight.y};
                 }));
  });
}

}  // namespace

void split_attention(const gpu::Queue& queue, Half format, const SplitAttentionParams& params) {
  const AttentionParams& attention = params.attention;
  const dim3 blocks(params.split_count, attention.cache.kv_heads * divide_up(attention.group(), kQueries));
  with_type(format, [&](auto type) {
    with_head_capacity(attention.cache.head_size, [&](auto capacity) {
      constexpr int kHead = decltype(capacity)::value;
      constexpr int kStageBytes = Block<kHead>::kWarps * 2 * Block<kHead>::kPartBytes;
      const int stages = 2 * kStageBytes <= queue.limits.shared_bytes ? 2 : 1;
      gpu::launch("split_attention", split_attention_kernel<decltype(type), kHead>,
                  {blocks, Block<kHead>::kThreads, stages * kStageBytes}, queue, Params{params, stages});
    });
  });
}

}  // namespace unspool::cuda
