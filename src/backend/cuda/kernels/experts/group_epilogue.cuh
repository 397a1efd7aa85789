#pragma once

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/experts/kernels.h"
#include "unspool/gpu/gemm/slab.cuh"

namespace unspool::cuda {

/// The epilogue of every grouped product, for four consecutive columns of one weight. A is the format of activations.
template <class A>
class GroupEpilogue {
 public:
  __device__ GroupEpilogue(const GroupOutput& output, const PackedStack& weight, int group, int column)
      : out_(output),
        first_(static_cast<A*>(output.values) + (output.gated ? column / 2 : column)),
        stride_(output.gated ? weight.rows_each / 2 : weight.rows_each),
        bias_(weight.bias != nullptr ? load4(row_of(weight.bias, group, weight.rows_each) + column) : float4{}) {}

  __device__ __forceinline__ void store(int row, float4 sums) const {
    const float4 y = sums + bias_;
    if (out_.gated) {
      store2(row_of(first_, row, stride_), gated(y.x, y.y), gated(y.z, y.w));
    } else {
      store4(row_of(first_, row, stride_), y);
    }
  }

 private:
  __device__ __forceinline__ float gated(float gate, float up) const {
    if (out_.limit == 0) return activate_any(out_.nonlinearity, gate) * up;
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
  constexpr int kRowStep = gpu::kWarpSize * 4 / kColumns;
  const int column = gpu::lane_index() * 4 % kColumns;
  if (first_column + column >= p.weight.rows_each) return;
  const GroupEpilogue<A> epilogue(p.output, p.weight, group, first_column + column);
  const int rows = min(gpu::Slab<kColumns>::kRows, end_row - first_row);
#pragma unroll 1
  for (int row = gpu::lane_index() * 4 / kColumns; row < rows; row += 4 * kRowStep) {
    float4 sums[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = slab.four(row + i * kRowStep, column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (row + i * kRowStep < rows) epilogue.store(first_row + row + i * kRowStep, sums[i]);
    }
  }
}

}  // namespace unspool::cuda
