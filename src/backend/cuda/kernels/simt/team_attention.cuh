#pragma once

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/cache_values.cuh"

namespace unspool::cuda::simt {

/// A team is kLanes neighbouring lanes of a warp that hold one head between them. Each has 16 of its values, as two
/// chunks of eight: chunk number `lane`, and the chunk kLanes further on.
template <int kHead>
struct Team {
  static constexpr int kLanes = kHead / 16;
  static constexpr int kThreads = kHead == 64 ? 128 : 256;
  static constexpr int kInBlock = kThreads / kLanes;
  static constexpr int kInWarp = gpu::kWarpSize / kLanes;

  __device__ static int index() { return gpu::thread_index() / kLanes; }
  __device__ static int lane() { return gpu::thread_index() % kLanes; }
  /// The first of the four columns in one quarter of this lane's values.
  __device__ static int column(int quarter) { return (quarter / 2 * kLanes + lane()) * 8 + quarter % 2 * 4; }
};

/// Calls `function` with a value of the KV cache's type.
template <class Function>
void with_cache_type(Format format, const KvCacheLayer& cache, Function function) {
  cache.is_fp8 ? function(E4M3{}) : with_type(format, function);
}

/// A lane's 16 values of a head.
struct Slice {
  float4 quarters[4];
};

/// Loads a lane's values as fp32. They are zero past the head's end, and throughout unless `real`: a page may hold NaN
/// where no token has been written.
template <int kHead, class T>
__device__ __forceinline__ Slice load_slice(const T* head, int head_size, bool real) {
  Slice slice;
#pragma unroll
  for (int quarter = 0; quarter < 4; quarter += 2) {
    const int column = Team<kHead>::column(quarter);
    if constexpr (std::is_same_v<T, E4M3>) {
      const uint2 codes =
          real && column < head_size ? ptx::load_input(reinterpret_cast<const uint2*>(head + column)) : uint2{};
      slice.quarters[quarter] = unpack_e4m3(codes.x);
      slice.quarters[quarter + 1] = unpack_e4m3(codes.y);
    } else {
      const Chunk<T> chunk = real && column < head_size ? Chunk<T>::of_input(head + column) : Chunk<T>{};
      slice.quarters[quarter] = chunk.half(0);
      slice.quarters[quarter + 1] = chunk.half(1);
    }
  }
  return slice;
}

/// A team's online softmax for two queries, which share each key and value that it loads. Keys that a query does not
/// see leave its state exactly as it was. The teams of a warp call absorb() together.
template <int kHead, int kKeysAtOnce = 8>
struct TeamAttention {
  static constexpr int kQueries = 2;
  static constexpr int kKeys = kKeysAtOnce;

  Slice queries[kQueries];
  /// Not yet divided by the weight.
  Slice output[kQueries] = {};
  /// The largest score so far, in base-2 units.
  float peak[kQueries] = {-FLT_MAX, -FLT_MAX};
  float weight[kQueries] = {};

  /// Takes in key_at(i) and value_at(i) for i below kKeys. `sight` and `heads` are those of the two queries.
  template <class KeyAt, class ValueAt>
  __device__ __forceinline__ void absorb(const AttentionParams& p, KeyAt key_at, ValueAt value_at, const Sight& sight,
                                         int2 heads) {
    float scores[kQueries][kKeys];
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const Slice key = key_at(i);
#pragma unroll
      for (int query = 0; query < kQueries; ++query) {
        float sum = 0;
#pragma unroll
        for (int j = 0; j < 4; ++j) sum = add_dot(sum, queries[query].quarters[j], key.quarters[j]);
        scores[query][i] = gpu::warp_reduce<Team<kHead>::kLanes>(sum, gpu::Sum{});
      }
    }
    if (p.bias.table != nullptr) {
#pragma unroll
      for (int i = 0; i < kKeys; ++i) {
        scores[0][i] += bias_at(p, heads.x, i - sight.position.x);
        scores[1][i] += bias_at(p, heads.y, i - sight.position.y);
      }
    }
    update_softmax(0, scores[0], sight.position.x + 1 - p.window, sight.end.x, p.scale * kLog2E);
    update_softmax(1, scores[1], sight.position.y + 1 - p.window, sight.end.y, p.scale * kLog2E);
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const Slice value = value_at(i);
#pragma unroll
      for (int query = 0; query < kQueries; ++query) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          output[query].quarters[j] = add_scaled(output[query].quarters[j], value.quarters[j], scores[query][i]);
        }
      }
    }
  }

 private:
  /// Turns the scores from `first` to `end` into weights, and rescales what came before to the new peak.
  __device__ __forceinline__ void update_softmax(int query, float (&scores)[kKeys], int first, int end, float scale) {
    float top = peak[query];
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      scores[i] = i >= first && i < end ? scores[i] * scale : -INFINITY;
      top = fmaxf(top, scores[i]);
    }
    const float keep = ptx::fast_exp2(peak[query] - top);
    peak[query] = top;
    weight[query] *= keep;
#pragma unroll
    for (float& score : scores) {
      score = ptx::fast_exp2(score - top);
      weight[query] += score;
    }
#pragma unroll
    for (float4& quarter : output[query].quarters) quarter = quarter * keep;
  }
};

}  // namespace unspool::cuda::simt
