#pragma once

#include "backend/cuda/kernels/experts/kernels.h"
#include "backend/cuda/kernels/mma/slab_stores.cuh"

namespace unspool::cuda {

/// The epilogue of every grouped product, for four consecutive columns of one weight. A is the format of activations.
template <class A>
class GroupEpilogue {
 public:
  __device__ static float4 bias_at(const PackedStack& weight, int group, int column) {
    return weight.bias != nullptr ? load4(row_of(weight.bias, group, weight.rows_each) + column) : float4{};
  }

  __device__ GroupEpilogue(const GroupOutput& output, const PackedStack& weight, int group, int column)
      : GroupEpilogue(output, weight, column, bias_at(weight, group, column)) {}
  __device__ GroupEpilogue(const GroupOutput& output, const PackedStack& weight, int column, float4 bias)
      : out_(output),
        first_(static_cast<A*>(output.values) + (output.gated ? column / 2 : column)),
        stride_(output.gated ? weight.rows_each / 2 : weight.rows_each),
        bias_(bias) {}

  __device__ __forceinline__ void store(int row, float4 sums) const {
    const float4 y = sums + bias_;
    if (!out_.gated) return store4(row_of(first_, row, stride_), y);
    if (out_.limit != 0) return store2(row_of(first_, row, stride_), clamped(y.x, y.y), clamped(y.z, y.w));
    const float2 gates = activate_any(out_.nonlinearity, float2{y.x, y.z});
    store2(row_of(first_, row, stride_), gates.x * y.y, gates.y * y.w);
  }

  /// The same for the first `rows` rows of a slab.
  template <int kColumns>
  __device__ __forceinline__ void store(int first_row, int rows, const gpu::Slab<kColumns>& slab) const {
    A* const to = row_of(first_, first_row, stride_);
    if (!out_.gated) return store_slab<false>(slab, rows, bias_, to, stride_);
    if (out_.limit == 0 && out_.nonlinearity == Nonlinearity::kSilu) {
      return store_slab<true>(slab, rows, bias_, to, stride_);
    }
    constexpr int kRowStep = gpu::kWarpSize * 4 / kColumns;
#pragma unroll 2
    for (int row = gpu::lane_index() * 4 / kColumns; row < rows; row += kRowStep) {
      store(first_row + row, slab.four(row, gpu::lane_index() * 4 % kColumns));
    }
  }

 private:
  __device__ __forceinline__ float clamped(float gate, float up) const {
    // By comparisons, which keep a NaN.
    gate = gate > out_.limit ? out_.limit : gate;
    up = up > out_.limit ? out_.limit : up < -out_.limit ? -out_.limit : up;
    return (up + 1) * (gate * sigmoid(1.702F * gate));
  }

  const GroupOutput& out_;
  A* first_;
  int stride_;
  float4 bias_;
};

/// Runs the epilogue on the rows of a slab that lie before `end_row`.
template <class A, int kColumns>
__device__ __forceinline__ void finish_group_slab(const GroupedParams& p, int group, int first_row, int end_row,
                                                  int first_column, const gpu::Slab<kColumns>& slab) {
  const int column = first_column + gpu::lane_index() * 4 % kColumns;
  if (column >= p.weight.rows_each) return;
  const int rows = min(gpu::Slab<kColumns>::kRows, end_row - first_row);
  GroupEpilogue<A>(p.output, p.weight, group, column).store(first_row, rows, slab);
}

}  // namespace unspool::cuda
