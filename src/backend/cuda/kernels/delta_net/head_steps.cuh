#pragma once

// What a delta net does for one token and one head before and after the recurrence. One warp does each step, and a lane
// takes every 32nd value of the head.

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {

template <class A>
class HeadSteps {
 public:
  static constexpr int kEach = kDeltaHeadSize / gpu::kWarpSize;
  enum Part { kQuery, kKey, kValue };

  /// `head` counts the value heads.
  __device__ HeadSteps(const DeltaNetParams& params, int row, int head)
      : p_(params),
        row_(row),
        head_(head),
        token_(params.row_inputs[row]),
        stride_(padded(params.channels() + params.value_width() + 2 * params.value_heads)),
        input_(row_of(static_cast<const A*>(params.input), row, stride_)) {}

  __device__ const RecurrentRow& token() const { return token_; }
  __device__ float* head_in(int state) const { return row_of(p_.states[state], head_, kDeltaHeadFloats); }

  /// Starts to bring a part's taps and earlier inputs into the L2 cache.
  __device__ __forceinline__ void prefetch(int part) const {
    const int first = 4 * gpu::lane_index();
    if (first >= size_of(part)) return;
    ptx::prefetch(row_of(p_.convolution, first_channel(part) + first, kDeltaTaps));
#pragma unroll
    for (int age = 0; age < kDeltaTaps - 1; ++age) ptx::prefetch(history(token_.state, age, part) + first);
  }

  __device__ __forceinline__ void prepare_key(PreparedKey& to) const {
    float query[kEach];
    float key[kEach];
    convolve(kQuery, query);
    convolve(kKey, key);
    const float query_scale = rsqrtf(dot(query, query) + 1e-6F) * rsqrtf(static_cast<float>(p_.key_size));
    const float key_scale = rsqrtf(dot(key, key) + 1e-6F);
    const float product = dot(query, key);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      to.query[index_of(i)] = query[i] * query_scale;
      to.key[index_of(i)] = key[i] * key_scale;
    }
    if (gpu::lane_index() == 0) to.query_times_key = product * query_scale * key_scale;
  }

  __device__ __forceinline__ void prepare_value(PreparedValue& to) const {
    const A* controls = input_ + p_.channels() + p_.value_width() + head_;
    const float b = load1(controls);
    const float a = load1(controls + p_.value_heads) + p_.decay_biases[head_];
    const float rate = p_.decay_rates[head_];
    float value[kEach];
    convolve(kValue, value);
#pragma unroll
    for (int i = 0; i < kEach; ++i) to.value[index_of(i)] = value[i];
    const float softplus = a > 20 ? a : log1pf(expf(a));
    if (gpu::lane_index() == 0) to.step = {expf(-rate * softplus), sigmoid(b), token_.snapshot};
  }

  /// The gain times the output gate.
  __device__ __forceinline__ void load_gates(float (&gates)[kEach]) const {
    const A* z = input_ + p_.channels() + head_ * p_.value_size;
    float inputs[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) inputs[i] = load1(z + min(index_of(i), p_.value_size - 1));
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      gates[i] = activate_any(p_.gate, inputs[i]) * p_.gain[min(index_of(i), p_.value_size - 1)];
  }

  /// Normalises and gates what the recurrence read.
  __device__ __forceinline__ void finish(const PreparedValue& read, const float (&gates)[kEach]) const {
    float values[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) values[i] = read.value[index_of(i)];
    const float scale =
        rsqrtf(dot(values, values) * ptx::fast_reciprocal(static_cast<float>(p_.value_size)) + p_.epsilon);
    A* output = row_of(static_cast<A*>(p_.output), row_, padded(p_.value_width()));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (index_of(i) < p_.value_size)
        store1(output + head_ * p_.value_size + index_of(i), values[i] * scale * gates[i]);
    }
#pragma unroll 1
    for (int i = p_.value_width() + gpu::lane_index(); head_ == 0 && i < padded(p_.value_width());
         i += gpu::kWarpSize) {
      store1(output + i, 0);
    }
  }

  /// Writes a part's latest inputs to a state. Where that is the run's own, no later token of the run may be prepared.
  __device__ __forceinline__ void save_history(int part, int state) const {
    float inputs[kEach][kDeltaTaps - 1] = {};
    const auto for_each_input = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
#pragma unroll
        for (int age = 0; age < kDeltaTaps - 1; ++age) {
          if (index_of(i) < size_of(part)) visit(inputs[i][age], index_of(i), age);
        }
      }
    };
    for_each_input([&](float& input, int index, int age) { input = input_at(part, index, age); });
    for_each_input([&](float input, int index, int age) { history(state, age, part)[index] = input; });
  }

 private:
  __device__ static int index_of(int i) { return i * gpu::kWarpSize + gpu::lane_index(); }
  __device__ int size_of(int part) const { return part == kValue ? p_.value_size : p_.key_size; }

  __device__ int first_channel(int part) const {
    const int key_head = head_ / (p_.value_heads / p_.key_heads);
    return part * p_.key_heads * p_.key_size + (part == kValue ? head_ : key_head) * size_of(part);
  }

  __device__ float* history(int state, int age, int part) const {
    return row_of(head_in(state) + kDeltaMatrixFloats, age * 3 + part, kDeltaHeadSize);
  }

  /// The input `age` tokens ago: from this pass, or from the state as the run found it.
  __device__ __forceinline__ float input_at(int part, int index, int age) const {
    if (age <= token_.offset) return load1(row_of(input_, -age, stride_) + first_channel(part) + index);
    return age <= token_.position ? history(token_.state, age - token_.offset - 1, part)[index] : 0;
  }

  __device__ __forceinline__ void convolve(int part, float (&outputs)[kEach]) const {
    static_assert(kDeltaTaps == 4);
    float4 taps[kEach];
    float4 inputs[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int index = min(index_of(i), size_of(part) - 1);
      taps[i] = load4(row_of(p_.convolution, first_channel(part) + index, kDeltaTaps));
      inputs[i] = {input_at(part, index, 3), input_at(part, index, 2), input_at(part, index, 1),
                   input_at(part, index, 0)};
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const float sum = add_dot(0, taps[i], inputs[i]);
      outputs[i] = index_of(i) < size_of(part) ? sum * sigmoid(sum) : 0;
    }
  }

  __device__ __forceinline__ static float dot(const float (&a)[kEach], const float (&b)[kEach]) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sum = fmaf(a[i], b[i], sum);
    return gpu::warp_reduce(sum, gpu::Sum{});
  }

  const DeltaNetParams& p_;
  int row_;
  int head_;
  RecurrentRow token_;
  int stride_;
  const A* input_;
};

}  // namespace unspool::cuda
