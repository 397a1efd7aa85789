#pragma once

#include "backend/cuda/kernels/mma/warp_attention.cuh"

namespace unspool::cuda::mma {

/// A warp's work in prefill attention: 16 queries of a tile, for one head. It walks over the keys in steps of kKeys
/// that start at fixed positions, so a result does not depend on how the prompt was chunked.
template <int kKeys>
struct PrefillJob {
  __device__ PrefillJob(const PrefillAttentionParams& all, const QueryTile& own_tile, int own_head, int own_warp = 0)
      : tile(own_tile),
        pages(all.pages + tile.page_list),
        head(own_head),
        kv_head(head / all.attention.group()),
        first_step(max(0, tile.first_position + 1 - all.attention.window) / kKeys),
        warp(own_warp),
        causal(all.causal) {}

  __device__ int warp_row() const { return 16 * warp; }
  __device__ int warp_rows() const { return tile.rows - warp_row(); }
  __device__ bool has_step(int step) const { return step * kKeys < tile.keys; }
  /// The KV cache page number `index` of the sequence. Past the last page it gives the first, and none of that is read.
  __device__ int page(int index) const { return pages[index * kPageTokens < tile.keys ? index : 0]; }

  /// False where the warp has no queries, or the causal mask hides all of the step's keys from them.
  __device__ bool warp_sees(int step) const {
    return warp_rows() > 0 && (tile.first_position + warp_row() + 15 >= step * kKeys || !causal);
  }

  __device__ Sight sight(int step) const {
    const int upper = tile.first_position + warp_row() + gpu::lane_index() / 4 - step * kKeys;
    const int left = tile.keys - step * kKeys;
    return {{upper, upper + 8}, causal ? int2{upper + 1, upper + 9} : int2{left, left}};
  }

  template <class T, int kHead>
  __device__ __forceinline__ void load_queries(const AttentionParams& p, WarpAttention<T, kHead>& state) const {
    state.load_queries(head_of(static_cast<const T*>(p.queries), p, tile.first_row + warp_row(), head), p.stride(),
                       warp_rows(), p.cache.head_size);
  }

  template <class T, int kHead>
  __device__ __forceinline__ void store(const AttentionParams& p, const WarpAttention<T, kHead>& state) const {
    const float2 weight = state.total_weight();
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int own = gpu::lane_index() / 4 + 8 * lower;
      if (own >= warp_rows()) break;
      const int row = tile.first_row + warp_row() + own;
      const float share =
          final_share(p, head, lower != 0 ? state.peak.y : state.peak.x, lower != 0 ? weight.y : weight.x);
      T* output = output_head<T>(p, row, head);
#pragma unroll
      for (int i = 0; i < kHead / 8; ++i) {
        const float4 piece = state.output[i] * share;
        const int column = 8 * i + gpu::lane_index() % 4 * 2;
        if (column >= p.cache.head_size) continue;
        store2(output + column, lower != 0 ? piece.z : piece.x, lower != 0 ? piece.w : piece.y);
      }
      if (head == 0) clear_padding<T>(p, row, gpu::lane_index() % 4, 4);
    }
  }

  QueryTile tile;
  const int* pages;
  int head;
  int kv_head;
  int first_step;
  int warp;
  bool causal;
};

}  // namespace unspool::cuda::mma
