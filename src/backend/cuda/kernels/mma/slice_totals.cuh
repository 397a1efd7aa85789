#pragma once

// How one block gives the bits of split-K: at the end of each slice it moves the sums of its sliced rows to their
// totals. Rows in the whole order go on summing. A row's result is then its total plus its sum, one of which is zero.

#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

__device__ __forceinline__ void close_slice(float& sum, float& total, bool is_sliced) {
  if (!is_sliced) return;
  total += sum;
  sum = 0;
}

/// For a piece of ptx::mma() whose first operand is the inputs. `sliced_rows` counts from the lane's upper row.
__device__ __forceinline__ void close_slice_of_rows(float4& sums, float4& totals, int sliced_rows) {
  close_slice(sums.x, totals.x, sliced_rows > 0);
  close_slice(sums.y, totals.y, sliced_rows > 0);
  close_slice(sums.z, totals.z, sliced_rows > 8);
  close_slice(sums.w, totals.w, sliced_rows > 8);
}

/// For one whose first operand is the weight. `sliced_rows` counts from the first of the lane's two.
__device__ __forceinline__ void close_slice_of_columns(float4& sums, float4& totals, int sliced_rows) {
  close_slice(sums.x, totals.x, sliced_rows > 0);
  close_slice(sums.y, totals.y, sliced_rows > 1);
  close_slice(sums.z, totals.z, sliced_rows > 0);
  close_slice(sums.w, totals.w, sliced_rows > 1);
}

}  // namespace unspool::cuda
