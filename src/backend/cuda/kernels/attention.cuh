#pragma once

// What the attention kernels of all tiers share. All use the online softmax of flash attention. Here "peak" is its
// running maximum, and "weight" is its running sum of exponentials. Scores are scaled by log2(e), so that exp2 serves
// for exp.

#include <cfloat>
#include <type_traits>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/block/collectives.cuh"

namespace unspool::cuda {

/// Calls `function` with the smallest compiled head size that holds `head_size`. The rest of a head reads as zero.
template <class Function>
void with_head_capacity(int head_size, Function function) {
  if (head_size <= 64) return function(std::integral_constant<int, 64>{});
  if (head_size <= 128) return function(std::integral_constant<int, 128>{});
  function(std::integral_constant<int, kMaxHeadSize>{});
}

/// One head of one row of the queries.
template <class A>
__device__ __forceinline__ A* head_of(A* matrix, const AttentionParams& p, int row, int head) {
  return row_of(row_of(matrix, row, p.stride()), head, p.cache.head_size);
}

template <class A>
__device__ __forceinline__ A* output_head(const AttentionParams& p, int row, int head) {
  return row_of(row_of(static_cast<A*>(p.output), row, p.output_stride()), head, p.cache.value_size());
}

/// What a query's output is multiplied by at the end. A sink joins the softmax only here, since it has no value.
__device__ __forceinline__ float final_share(const AttentionParams& p, int head, float peak, float weight) {
  if (p.sinks != nullptr) weight += ptx::fast_exp2(fmaf(p.sinks[head], kLog2E, -peak));
  return ptx::fast_reciprocal(weight);
}

/// Zeroes the padding of one output row. Called by `threads` threads, numbered by `thread`.
template <class A>
__device__ __forceinline__ void clear_padding(const AttentionParams& p, int row, int thread, int threads) {
#pragma unroll 1
  for (int column = p.heads * p.cache.value_size() + thread; column < p.output_stride(); column += threads) {
    output_head<A>(p, row, 0)[column] = A{};
  }
}

/// The bias of a key that stands `distance` after its query, in the units of scores before their scale.
__device__ __forceinline__ float bias_at(const AttentionParams& p, int head, int distance) {
  const int row = p.bias.reach + max(-p.bias.reach, min(distance, p.bias.reach));
  return row_of(p.bias.table, row, p.heads)[head] * ptx::fast_reciprocal(p.scale);
}

/// What masks a thread's two queries (x and y) against a run of keys. Positions count from the run's first key.
struct Sight {
  int2 position;
  /// The first key that each does not see.
  int2 end;
};

/// Four columns of attention over some of the keys, not yet divided by the weight.
struct Part {
  float4 output;
  /// The largest score, in base-2 units.
  float peak;
  float weight;
};

/// Merges the partial results load(0) to load(count - 1) in order, rescaling them to a common maximum. It keeps kUnroll
/// loads in flight.
template <int kUnroll, class Load>
__device__ __forceinline__ Part merge(int count, Load load) {
  Part merged{{}, -FLT_MAX, 0};
#pragma unroll 1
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
      merged = {add_scaled(merged.output, part.output, share), peak, fmaf(part.weight, share, merged.weight)};
    }
  }
  return merged;
}

/// A block's work in decode attention: one split of the keys of one KV head, for up to kQueries queries. These are
/// either one token's query heads that share the KV head, or the tokens that share a source in cross-attention.
template <int kQueries>
struct SplitJob {
  static dim3 grid(const DecodeAttentionParams& all) {
    const int tiles = all.attention.cache.kv_heads * divide_up(all.attention.group(), kQueries);
    return {static_cast<unsigned>(all.split_count), static_cast<unsigned>(tiles)};
  }

  /// Both read only the pass's input, so they can come before ptx::await_predecessor().
  __device__ explicit SplitJob(const DecodeAttentionParams& all)
      : SplitJob(all, static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y)) {}

  /// For the block at (x, y) of grid().
  __device__ SplitJob(const DecodeAttentionParams& all, int x, int y) : split(all.splits + x), own_split(x) {
    const int group = all.attention.group();
    const int tiles = divide_up(group, kQueries);
    const int in_group = y % tiles * kQueries;
    kv_head = y / tiles;
    first_head = kv_head * group + in_group;
    across_rows = group == 1 ? 1 : 0;
    queries = group == 1 ? split->rows : min(kQueries, group - in_group);
    first_row = split->row;
    position = split->query;
    // Splits that lie before the sliding window take no part.
    const int index = split->index;
    const int skipped = max(0, index * KeySplit::kKeys + position + 1 - all.attention.window) / KeySplit::kKeys;
    keys = index < skipped ? 0 : split->keys;
    splits = split->count - skipped;
    first_split = x - index + skipped;
  }

  __device__ int row(int query) const { return first_row + query * across_rows; }
  __device__ int head(int query) const { return first_head + query * (1 - across_rows); }
  __device__ Sight sight_from(int key) const { return {{position - key, position - key}, {keys - key, keys - key}}; }

  /// Merges the block's `count` partial results, which lie in shared memory. With several splits it then writes the
  /// outcome to scratch, and the last of the token's blocks to arrive merges all splits in order. result_of(index,
  /// query) points to kHead values, then the peak and the weight. The whole block calls this.
  template <class A, int kHead, class ResultOf>
  __device__ __forceinline__ void finish(const DecodeAttentionParams& all, int count, ResultOf result_of) const {
    merge_block<A, kHead>(all, count, result_of);
    if (splits > 1 && gpu::arrive_last(all.arrivals + slot(all, first_split, 0), splits)) merge_splits<A, kHead>(all);
  }

  /// The first half of that, which starts with a barrier.
  template <class A, int kHead, class ResultOf>
  __device__ __forceinline__ void merge_block(const DecodeAttentionParams& all, int count, ResultOf result_of) const {
    const AttentionParams& p = all.attention;
    if (first_head == 0 && own_split == first_split) {
#pragma unroll 1
      for (int i = first_row; i <= row(queries - 1); ++i) {
        clear_padding<A>(p, i, gpu::thread_index(), static_cast<int>(blockDim.x));
      }
    }
    __syncthreads();
    for_own_columns<kHead>(p, [&](int query, int column) {
      const Part part = merge<8>(count, [&](int from) {
        const float* result = result_of(from, query);
        return Part{load4(result + column), result[kHead], result[kHead + 1]};
      });
      if (splits == 1) return store_output<A>(p, query, column, part);
      const int at = slot(all, own_split, query);
      store4(row_of(all.partial_outputs, at, p.cache.value_size()) + column, part.output);
      if (column == 0) all.partial_weights[at] = {part.peak, part.weight};
    });
  }

  template <class A, int kHead>
  __device__ __forceinline__ void merge_splits(const DecodeAttentionParams& all) const {
    const AttentionParams& p = all.attention;
    for_own_columns<kHead>(p, [&](int query, int column) {
      const Part part = merge<8>(splits, [&](int from) {
        const int at = slot(all, first_split + from, query);
        const float* output = row_of(all.partial_outputs, at, p.cache.value_size()) + column;
        const float2 weight = ptx::load_coherent(all.partial_weights + at);
        return Part{ptx::load_coherent(reinterpret_cast<const float4*>(output)), weight.x, weight.y};
      });
      store_output<A>(p, query, column, part);
    });
  }

  const KeySplit* split;
  int own_split;
  int kv_head;
  int first_head;
  /// 1 where the queries are tokens, and 0 where they are heads.
  int across_rows;
  int queries;
  int first_row;
  int position;
  int keys;
  int splits;
  int first_split;

 private:
  __device__ int slot(const DecodeAttentionParams& all, int split_index, int query) const {
    return (split_index * all.most_rows + query * across_rows) * all.attention.heads + head(query);
  }

  template <int kHead, class Visit>
  __device__ __forceinline__ void for_own_columns(const AttentionParams& p, Visit visit) const {
#pragma unroll 1
    for (int i = gpu::thread_index(); i < queries * (kHead / 4); i += static_cast<int>(blockDim.x)) {
      if (i % (kHead / 4) * 4 < p.cache.value_size()) visit(i / (kHead / 4), i % (kHead / 4) * 4);
    }
  }

  template <class A>
  __device__ __forceinline__ void store_output(const AttentionParams& p, int query, int column,
                                               const Part& part) const {
    store4(output_head<A>(p, row(query), head(query)) + column,
           part.output * final_share(p, head(query), part.peak, part.weight));
  }
};

}  // namespace unspool::cuda
