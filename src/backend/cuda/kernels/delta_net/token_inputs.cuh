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
  /// A convolution up to the token before. For a run's first token it reads nothing that the pass writes.
  struct Earlier {
    float4 sums;
    float4 last_taps;
  };

  __device__ TokenInputs(const DeltaNetParams& params, int row, int head)
      : p_(&params),
        head_(head),
        token_(params.row_inputs[row]),
        stride_(padded(params.channels() + params.value_width() + 2 * params.value_heads)),
        input_(row_of(static_cast<const A*>(params.input), row, stride_)) {}

  __device__ static int own_index() { return 4 * gpu::lane_index(); }
  __device__ const RecurrentRow& token() const { return token_; }

  __device__ __forceinline__ Earlier earlier(int part) const {
    static_assert(kDeltaTaps == 4);
    const float4 oldest = input_at(part, 3);
    const float4 older = input_at(part, 2);
    const float4 old = input_at(part, 1);
    const float* taps = row_of(p_->convolution, own_channel(part), kDeltaTaps);
    const float4 x = load4(taps);
    const float4 y = load4(taps + 4);
    const float4 z = load4(taps + 8);
    const float4 w = load4(taps + 12);
    const auto sum = [](float4 by, float first, float second, float third) {
      return fmaf(by.z, third, fmaf(by.y, second, by.x * first));
    };
    return {{sum(x, oldest.x, older.x, old.x), sum(y, oldest.y, older.y, old.y), sum(z, oldest.z, older.z, old.z),
             sum(w, oldest.w, older.w, old.w)},
            {x.w, y.w, z.w, w.w}};
  }

  /// The convolution and SiLU.
  __device__ __forceinline__ float4 convolve(int part, const Earlier& before) const {
    const float4 sums = before.sums + before.last_taps * load4(input_ + own_channel(part));
    const float4 outputs = sums * float4{sigmoid(sums.x), sigmoid(sums.y), sigmoid(sums.z), sigmoid(sums.w)};
    return has(part) ? outputs : float4{};
  }
  __device__ __forceinline__ float4 convolve(int part) const { return convolve(part, earlier(part)); }

  /// For a query or a key.
  __device__ __forceinline__ float4 normalise(int part, float4 values) const {
    const float scale = rsqrtf(gpu::warp_reduce(add_dot(0, values, values), gpu::Sum{}) + 1e-6F);
    return values * (part == kQueryPart ? scale * rsqrtf(static_cast<float>(p_->key_size)) : scale);
  }

  /// The head's decay rate and its bias, which step() takes. These two need no warp.
  __device__ __forceinline__ float2 decay_weights() const { return {p_->decay_rates[head_], p_->decay_biases[head_]}; }

  __device__ __forceinline__ DeltaStep step(float2 weights) const {
    const A* controls = input_ + p_->channels() + p_->value_width() + head_;
    const float strength = sigmoid(load1(controls));
    const float a = load1(controls + p_->value_heads) + weights.y;
    const float softplus = fmaxf(a, 0) + log1pf(ptx::fast_exp2(-kLog2E * fabsf(a)));
    return {-kLog2E * weights.x * softplus, strength};
  }

  /// The inputs of the output gate.
  __device__ __forceinline__ float4 gates() const {
    return load4(input_ + p_->value_width() + own_channel(kValuePart));
  }

  /// Writes the latest inputs to a state. The run's own has those from before the run already, and once it is written
  /// no token of the run can be read any more.
  __device__ __forceinline__ void save_history(int state) const {
    const int ages = min(kDeltaTaps - 1, (state == token_.state ? token_.offset : token_.position) + 1);
#pragma unroll 1
    for (int age = 0; age < ages; ++age) {
      const float4 inputs[] = {input_at(kQueryPart, age), input_at(kKeyPart, age), input_at(kValuePart, age)};
#pragma unroll
      for (int part = 0; part < 3; ++part) {
        if (has(part)) store4(history(state, age, part), inputs[part]);
      }
    }
  }

 private:
  __device__ int size_of(int part) const { return part == kValuePart ? p_->value_size : p_->key_size; }
  __device__ bool has(int part) const { return own_index() < size_of(part); }
  __device__ int index_in(int part) const { return min(own_index(), size_of(part) - 4); }

  __device__ int own_channel(int part) const {
    return part * p_->key_heads * p_->key_size + (part == kValuePart ? head_ : head_ / p_->group()) * size_of(part) +
           index_in(part);
  }

  __device__ A* history(int state, int age, int part) const {
    return reinterpret_cast<A*>(p_->head_in(state, head_).history[(token_.position - age) & (kDeltaTaps - 1)][part]) +
           index_in(part);
  }

  /// The input `age` tokens ago: from this pass, or from the state as the run found it.
  __device__ __forceinline__ float4 input_at(int part, int age) const {
    const float4 values = load4(age <= token_.offset ? row_of(input_, -age, stride_) + own_channel(part)
                                                     : history(token_.state, age, part));
    return age <= token_.position ? values : float4{};
  }

  const DeltaNetParams* p_;
  int head_;
  RecurrentRow token_;
  int stride_;
  const A* input_;
};

}  // namespace unspool::cuda
