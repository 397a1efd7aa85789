#pragma once

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/cache_values.cuh"

namespace unspool::cuda::mma {

/// A key or a value in shared memory takes 16 bytes more than it needs, which spreads tokens over the banks.
template <int kHead>
inline constexpr int kTokenBytes = kHead * 2 + 16;

/// Calls `function` with a value of the activations' type, one of the KV cache's, and the head's capacity.
template <class Function>
void with_cache_types(Format format, const KvCacheLayer& cache, Function function) {
  with_half_type(format, [&](auto type) {
    with_head_capacity(cache.head_size, [&](auto capacity) {
      cache.is_fp8 ? function(type, E4M3{}, capacity) : function(type, type, capacity);
    });
  });
}

/// A lane's share of a page whose values are of type C: one chunk of 16 bytes in every kTokenStep tokens.
template <class C, int kHead>
struct LaneOfPage {
  static constexpr int kValues = 16 / sizeof(C);
  static constexpr int kChunks = kHead / kValues;
  static constexpr int kTokenStep = gpu::kWarpSize / kChunks;

  __device__ static int column() { return gpu::lane_index() % kChunks * kValues; }
  __device__ static int token() { return gpu::lane_index() / kChunks; }
  __device__ static int offset() { return token() * kTokenBytes<kHead> + column() * 2; }
};

/// Starts one warp's copy of a page of keys or of values. Tokens from `real_tokens` on become zero: whatever the page
/// held before might be NaN, which a weight of zero would not hide.
template <int kHead, class C>
__device__ __forceinline__ void load_page(ptx::SharedAddress to, const C* from, int head_size, int real_tokens) {
  using Own = LaneOfPage<C, kHead>;
  const ptx::SharedAddress own_target = to + Own::offset();
  const C* own_source = row_of(from, Own::token(), head_size) + min(Own::column(), head_size - Own::kValues);
#pragma unroll
  for (int first = 0; first < kPageTokens; first += Own::kTokenStep) {
    const bool real = first + Own::token() < real_tokens && Own::column() < head_size;
    ptx::copy_async(own_target + first * kTokenBytes<kHead>, row_of(own_source, first, head_size), real);
  }
}

/// Once a lane's copies have come, makes T of them. Each has room for that, so no lane waits for another.
template <class T, class C, int kHead>
__device__ __forceinline__ void widen_page([[maybe_unused]] ptx::SharedAddress page) {
  if constexpr (std::is_same_v<C, E4M3>) {
    using Own = LaneOfPage<C, kHead>;
    char* own = ptx::shared_memory() + (page - ptx::shared_base()) + Own::offset();
#pragma unroll
    for (int first = 0; first < kPageTokens; first += Own::kTokenStep) widen_e4m3<T>(own + first * kTokenBytes<kHead>);
  }
}

/// One warp's online softmax for 16 queries, in fp32. A lane holds two of them: "upper" is number lane / 4, and "lower"
/// is eight further on. Keys that a query does not see leave its state exactly as it was. Tokens lie kStride bytes
/// apart in shared memory.
template <class T, int kHead, int kStride = kTokenBytes<kHead>>
struct WarpAttention {
  /// The unnormalised result, in the 16x8 pieces of ptx::mma().
  float4 output[kHead / 8] = {};
  /// The largest score so far, in base-2 units, for upper and lower.
  float2 peak{-FLT_MAX, -FLT_MAX};
  /// This lane's share of the sum of weights.
  float2 weight{0, 0};
  uint4 queries[kHead / 16];

  /// Forgets the keys.
  __device__ __forceinline__ void restart() {
#pragma unroll
    for (int i = 0; i < kHead / 8; ++i) output[i] = {};
    peak = {-FLT_MAX, -FLT_MAX};
    weight = {};
  }

  __device__ __forceinline__ void load_queries(const T* first, int stride, int count, int head_size) {
    const auto pair = [&](int query, int column) {
      return query < count && column < head_size
                 ? *reinterpret_cast<const std::uint32_t*>(row_of(first, query, stride) + column)
                 : 0;
    };
    const int upper = gpu::lane_index() / 4;
#pragma unroll
    for (int i = 0; i < kHead / 16; ++i) {
      const int column = 16 * i + gpu::lane_index() % 4 * 2;
      queries[i] = {pair(upper, column), pair(upper + 8, column), pair(upper, column + 8), pair(upper + 8, column + 8)};
    }
  }

  /// Takes in kKeys keys and values from shared memory. `sight` and `heads` are those of this lane's two queries.
  template <int kKeys>
  __device__ __forceinline__ void absorb(const AttentionParams& p, ptx::SharedAddress keys, ptx::SharedAddress values,
                                         const Sight& sight, int2 heads) {
    float4 scores[kKeys / 8] = {};
    score(keys, scores);
    weigh(p, scores, sight, heads);
    accumulate(scores, values);
  }

  /// Adds the position bias to the scores of a run of keys and masks them. It then turns them into softmax weights, and
  /// rescales the running output and sum to the new maximum.
  template <int kPieces>
  __device__ __forceinline__ void weigh(const AttentionParams& p, float4 (&scores)[kPieces], const Sight& sight,
                                        int2 heads) {
    if (p.bias.table != nullptr) add_bias(p, scores, sight.position, heads);
    rescale(find_weights(p, scores, sight));
  }

  /// The middle of that: it leaves the output alone, and returns what rescale() must then be given.
  template <int kPieces>
  __device__ __forceinline__ float2 find_weights(const AttentionParams& p, float4 (&scores)[kPieces],
                                                 const Sight& sight) {
    if (min(sight.end.x, sight.end.y) < 8 * kPieces) {
      mask(scores, sight.end, [](int key, int end) { return key >= end; });
    }
    if (max(sight.position.x, sight.position.y) >= p.window) {
      mask(scores, {sight.position.x - p.window, sight.position.y - p.window},
           [](int key, int last_unseen) { return key <= last_unseen; });
    }
    return update_softmax(scores, p.scale * kLog2E);
  }

  __device__ __forceinline__ void rescale(float2 keep) {
#pragma unroll
    for (float4& piece : output) piece = piece * float4{keep.x, keep.x, keep.y, keep.y};
  }

  /// Rounds two neighbouring pieces of softmax weights to T, as the first operand of the product with the values.
  __device__ __forceinline__ static uint4 operand_of(float4 left, float4 right) {
    return {ptx::pack<T>(left.x, left.y), ptx::pack<T>(left.z, left.w), ptx::pack<T>(right.x, right.y),
            ptx::pack<T>(right.z, right.w)};
  }

  __device__ __forceinline__ float2 total_weight() const {
    return {gpu::warp_reduce<4>(weight.x, gpu::Sum{}), gpu::warp_reduce<4>(weight.y, gpu::Sum{})};
  }

  template <int kPieces>
  __device__ __forceinline__ void score(ptx::SharedAddress keys, float4 (&scores)[kPieces]) const {
    const int lane = gpu::lane_index();
    const auto own = ptx::pinned(keys + (lane % 8 + lane / 16 * 8) * kStride + lane / 8 % 2 * 16);
#pragma unroll
    for (int i = 0; i < kHead / 16; ++i) {
#pragma unroll
      for (int j = 0; j < kPieces; j += 2) {
        const uint4 b = ptx::load_matrices(own + j * 8 * kStride + i * 32);
        ptx::mma<T>(scores[j], queries[i], {b.x, b.y});
        ptx::mma<T>(scores[j + 1], queries[i], {b.z, b.w});
      }
    }
  }

  template <int kPieces>
  __device__ __forceinline__ void accumulate(const float4 (&weights)[kPieces], ptx::SharedAddress values) {
    const int lane = gpu::lane_index();
    const auto own = ptx::pinned(values + lane % 16 * kStride + lane / 16 * 16);
#pragma unroll
    for (int j = 0; j < kPieces; j += 2) {
      const uint4 a = operand_of(weights[j], weights[j + 1]);
#pragma unroll
      for (int i = 0; i < kHead / 8; i += 2) {
        const uint4 b = ptx::load_matrices_transposed(own + j * 8 * kStride + i * 16);
        ptx::mma<T>(output[i], a, {b.x, b.y});
        ptx::mma<T>(output[i + 1], a, {b.z, b.w});
      }
    }
  }

 private:
  template <int kPieces>
  __device__ __forceinline__ static void add_bias(const AttentionParams& p, float4 (&scores)[kPieces], int2 position,
                                                  int2 heads) {
#pragma unroll
    for (int j = 0; j < kPieces; ++j) {
      const int key = 8 * j + gpu::lane_index() % 4 * 2;
      scores[j] = scores[j] + float4{bias_at(p, heads.x, key - position.x), bias_at(p, heads.x, key + 1 - position.x),
                                     bias_at(p, heads.y, key - position.y), bias_at(p, heads.y, key + 1 - position.y)};
    }
  }

  template <int kPieces, class Hidden>
  __device__ __forceinline__ static void mask(float4 (&scores)[kPieces], int2 edge, Hidden hidden) {
    const int own = gpu::lane_index() % 4 * 2;
    edge = {edge.x - own, edge.y - own};
#pragma unroll
    for (int j = 0; j < kPieces; ++j) {
      const int key = 8 * j;
      if (hidden(key, edge.x)) scores[j].x = -INFINITY;
      if (hidden(key + 1, edge.x)) scores[j].y = -INFINITY;
      if (hidden(key, edge.y)) scores[j].z = -INFINITY;
      if (hidden(key + 1, edge.y)) scores[j].w = -INFINITY;
    }
  }

  template <int kPieces>
  __device__ __forceinline__ float2 update_softmax(float4 (&scores)[kPieces], float scale) {
    float2 top{-INFINITY, -INFINITY};
#pragma unroll
    for (const float4& s : scores) top = {fmaxf(top.x, fmaxf(s.x, s.y)), fmaxf(top.y, fmaxf(s.z, s.w))};
    top = {fmaxf(peak.x, gpu::warp_reduce<4>(top.x, gpu::Max{}) * scale),
           fmaxf(peak.y, gpu::warp_reduce<4>(top.y, gpu::Max{}) * scale)};
    const float2 keep{ptx::fast_exp2(peak.x - top.x), ptx::fast_exp2(peak.y - top.y)};
    peak = top;
    weight = {weight.x * keep.x, weight.y * keep.y};
#pragma unroll
    for (float4& s : scores) {
      s = {ptx::fast_exp2(fmaf(s.x, scale, -top.x)), ptx::fast_exp2(fmaf(s.y, scale, -top.x)),
           ptx::fast_exp2(fmaf(s.z, scale, -top.y)), ptx::fast_exp2(fmaf(s.w, scale, -top.y))};
      weight = {weight.x + (s.x + s.y), weight.y + (s.z + s.w)};
    }
    return keep;
  }
};

}  // namespace unspool::cuda::mma
