#pragma once

#include "backend/cuda/kernels/norm.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/block/collectives.cuh"

namespace unspool::cuda {

template <class T>
__device__ __forceinline__ void store_normed(const NormParams& p, int row, int column, float4 values) {
  if (p.output != nullptr) store4(row_of(static_cast<T*>(p.output), row, padded(p.width)) + column, values);
  if (p.wide_output != nullptr) store4(row_of(p.wide_output, row, padded(p.width)) + column, values);
}

/// Normalises one row at a time with a whole block. The norm kernel and the kernel that fuses a norm both use this, so
/// they give the same bits. A thread takes four values in every 1,024, and keeps the first kHeld such in
/// registers.
template <int kHeld>
class HeldRowNorm {
 public:
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * gpu::kWarpSize;

  struct Scratch {
    float sums[kWarps];
    float squares[kWarps];
  };

  /// Reads only weights and the pass's input, so it can come before ptx::await_predecessor().
  __device__ HeldRowNorm(const NormParams& params, int first_row)
      : p_(params),
        end_(padded(params.width)),
        share_(1 / static_cast<float>(params.width)),
        first_row_(first_row),
        first_input_(input_row(first_row)) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      gain_[i] = load_or_zero(p_.gain, column_of(i));
      bias_[i] = load_or_zero(p_.bias, column_of(i));
    }
  }

  /// Calls store(column, four values) over the padded row, after adding a row of addends unless that is null.
  /// kLean gives the same bits in fewer instructions and registers. Products of 16-bit weights lose 2% by it: a third
  /// kernel then fits on a multiprocessor, and its loads hold up the running one's.
  template <bool kLean = false, class Store>
  __device__ __forceinline__ void run(int row, Scratch& scratch, Store store, const float* addend = nullptr) const {
    const float* input = row == first_row_ ? first_input_ : input_row(row);
    float4 held[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = load_or_zero(input, column_of(i));
    float4 addends[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) addends[i] = load_or_zero(addend, column_of(i));
    const auto plus = [&](float4 values, float4 added) { return addend != nullptr ? values + added : values; };

    // `term` takes a place in `held`, and `later_term` four values past those and their column.
    const auto average = [&](float(&partials)[kWarps], auto term, auto later_term) {
      float4 sum{};
#pragma unroll
      for (int i = 0; i < kHeld; ++i) sum = sum + term(i);
#pragma unroll 1
      for (int column = column_of(kHeld); column < end_; column += kSpan) {
        sum = sum + later_term(load4(input + column), column);
      }
      return gpu::block_reduce((sum.x + sum.y) + (sum.z + sum.w), gpu::Sum{}, partials) * share_;
    };
    const auto plain = [&](int i) { return held[i]; };
    const float mean = p_.subtract_mean ? average(scratch.sums, plain, [](float4 x, int /*column*/) { return x; }) : 0;
    const auto centred = [&](float4 x, int column) {
      const int real = p_.width - column;
      return float4{real > 0 ? x.x - mean : 0, real > 1 ? x.y - mean : 0, real > 2 ? x.z - mean : 0,
                    real > 3 ? x.w - mean : 0};
    };
    // Without a mean, the zeros of the padding stay zeros.
    if (kLean && p_.subtract_mean) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) held[i] = centred(held[i], column_of(i));
    }
    const auto own = [&](int i) { return kLean ? held[i] : centred(held[i], column_of(i)); };
    const auto square = [](float4 x) { return x * x; };
    const float variance = average(
        scratch.squares, [&](int i) { return square(own(i)); },
        [&](float4 x, int column) { return square(centred(x, column)); });
    const float scale = rsqrtf(variance + p_.epsilon);

#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (column_of(i) < end_) store(column_of(i), plus(own(i) * scale * gain_[i] + bias_[i], addends[i]));
    }
#pragma unroll 1
    for (int column = column_of(kHeld); column < end_; column += kSpan) {
      const float4 normal = centred(load4(input + column), column) * scale;
      store(column,
            plus(normal * load4(p_.gain + column) + load_or_zero(p_.bias, column), load_or_zero(addend, column)));
    }
  }

 private:
  static constexpr int kSpan = 4 * kThreads;

  __device__ static int column_of(int i) { return i * kSpan + 4 * gpu::thread_index(); }

  __device__ const float* input_row(int row) const {
    return row_of(p_.input, p_.source_rows != nullptr ? p_.source_rows[row] : row, end_);
  }

  __device__ float4 load_or_zero(const float* values, int column) const {
    return values != nullptr && column < end_ ? load4(values + column) : float4{};
  }

  const NormParams& p_;
  int end_;
  float share_;
  int first_row_;
  const float* first_input_;
  float4 gain_[kHeld];
  float4 bias_[kHeld];
};

using RowNorm = HeldRowNorm<4>;

}  // namespace unspool::cuda
