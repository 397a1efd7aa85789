#pragma once

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {

enum DeltaPart { kQueryPart, kKeyPart, kValuePart };

/// One warp's view of a token's inputs to one value head. A lane has four consecutive values of the head, or zeros past
/// its end. No load depends on a branch, so that all are in flight together.
template <class A>
class TokenInputs {
 public:
  struct QueryAndKey {
    float4 query;
    float4 key;
  };

  __device__ TokenInputs(const DeltaNetParams& params, int row, int head)
      : p_(params),
        head_(head),
        token_(params.row_inputs[row]),
        stride_(padded(params.channels() + params.value_width() + 2 * params.value_heads)),
        input_(row_of(static_cast<const A*>(params.input), row, stride_)) {}

  __device__ static int own_index() { return 4 * gpu::lane_index(); }
  __device__ const RecurrentRow& token() const { return token_; }
  __device__ bool has(int part) const { return own_index() < size_of(part); }

  /// Starts to bring a part's taps and earlier inputs into the L2 cache.
  __device__ __forceinline__ void prefetch(int part) const {
    ptx::prefetch(row_of(p_.convolution, own_channel(part), kDeltaTaps));
#pragma unroll
    for (int age = 1; age < kDeltaTaps; ++age) ptx::prefetch(history(token_.state, age, part));
  }

  /// Both are normalised, and the query scaled.
  __device__ __forceinline__ QueryAndKey query_and_key() const {
    const float4 query = convolve(kQueryPart);
    const float4 key = convolve(kKeyPart);
    const float2 squares =
        gpu::warp_reduce(float2{add_dot(0, query, query), add_dot(0, key, key)}, [](float2 a, float2 b) {
          return float2{a.x + b.x, a.y + b.y};
        });
    return {query * (rsqrtf(squares.x + 1e-6F) * rsqrtf(static_cast<float>(p_.key_size))),
            key * rsqrtf(squares.y + 1e-6F)};
  }

  __device__ __forceinline__ float4 value() const { return convolve(kValuePart); }

  /// This one needs no warp.
  __device__ __forceinline__ DeltaStep step() const {
    const A* controls = input_ + p_.channels() + p_.value_width() + head_;
    const float strength = sigmoid(load1(controls));
    const float a = load1(controls + p_.value_heads) + p_.decay_biases[head_];
    const float softplus = fmaxf(a, 0) + log1pf(ptx::fast_exp2(-kLog2E * fabsf(a)));
    return {-kLog2E * p_.decay_rates[head_] * softplus, strength};
  }

  /// The inputs of the output gate.
  __device__ __forceinline__ float4 gates() const { return load4(input_ + p_.value_width() + own_channel(kValuePart)); }

  /// Writes the latest inputs to a state. Where that is the run's own, no token of the run can be read any more.
  __device__ __forceinline__ void save_history(int state) const {
    float4 inputs[3][kDeltaTaps - 1];
#pragma unroll
    for (int i = 0; i < 3 * (kDeltaTaps - 1); ++i) inputs[i % 3][i / 3] = input_at(i % 3, i / 3);
    // A lane past a head's end has read another lane's values.
    ptx::sync_warp();
#pragma unroll
    for (int i = 0; i < 3 * (kDeltaTaps - 1); ++i) {
      if (has(i % 3)) store4(history(state, i / 3 + 1, i % 3), inputs[i % 3][i / 3]);
    }
  }

 private:
  __device__ int size_of(int part) const { return part == kValuePart ? p_.value_size : p_.key_size; }
  __device__ int index_in(int part) const { return min(own_index(), size_of(part) - 4); }

  __device__ int own_channel(int part) const {
    return part * p_.key_heads * p_.key_size + (part == kValuePart ? head_ : head_ / p_.group()) * size_of(part) +
           index_in(part);
  }

  __device__ A* history(int state, int age, int part) const {
    return reinterpret_cast<A*>(p_.head_in(state, head_).history[age - 1][part]) + index_in(part);
  }

  /// The input `age` tokens ago: from this pass, or from the state as the run found it.
  __device__ __forceinline__ float4 input_at(int part, int age) const {
    const float4 values = load4(age <= token_.offset ? row_of(input_, -age, stride_) + own_channel(part)
                                                     : history(token_.state, age - token_.offset, part));
    return age <= token_.position ? values : float4{};
  }

  __device__ __forceinline__ float4 convolve(int part) const {
    static_assert(kDeltaTaps == 4);
    const float4 oldest = input_at(part, 3);
    const float4 older = input_at(part, 2);
    const float4 old = input_at(part, 1);
    const float4 own = input_at(part, 0);
    const auto channel = [&](int index, float4 inputs) {
      const float sum = add_dot(0, load4(row_of(p_.convolution, own_channel(part) + index, kDeltaTaps)), inputs);
      return sum * sigmoid(sum);
    };
    const float4 outputs{channel(0, {oldest.x, older.x, old.x, own.x}), channel(1, {oldest.y, older.y, old.y, own.y}),
                         channel(2, {oldest.z, older.z, old.z, own.z}), channel(3, {oldest.w, older.w, old.w, own.w})};
    return has(part) ? outputs : float4{};
  }

  const DeltaNetParams& p_;
  int head_;
  RecurrentRow token_;
  int stride_;
  const A* input_;
};

}  // namespace unspool::cuda
