#pragma once

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/mma/slab_stores.cuh"

namespace unspool::cuda {

/// Runs the epilogue on a slab: 16 rows of a warp's sums, staged in shared memory. A lane finishes the same four
/// columns of several rows, and loads their operands together so that the latencies overlap.
template <class T, int kColumns>
__device__ __forceinline__ void finish_slab(const LinearParams& p, int first_row, int end_row, int first_column,
                                            const gpu::Slab<kColumns>& slab) {
  constexpr int kRowStep = gpu::kWarpSize * 4 / kColumns;
  constexpr int kInFlight = kColumns >= 32 ? 4 : 2;
  const int column = gpu::lane_index() * 4 % kColumns;
  if (first_column + column >= p.weight.rows) return;
  const Epilogue<T> epilogue(p.output, first_column + column);
  const int rows = min(gpu::Slab<kColumns>::kRows, end_row - first_row);
  const LinearOutput& out = p.output;
  T* const activations = row_of(static_cast<T*>(out.values), first_row, out.stride);
  if (out.kind == LinearOutput::Kind::kGated && out.nonlinearity == Nonlinearity::kSilu) {
    return store_slab<true>(slab, rows, epilogue.bias(), activations + (out.first_column + first_column + column) / 2,
                            out.stride);
  }
  if (out.kind == LinearOutput::Kind::kActivated && out.nonlinearity == Nonlinearity::kNone) {
    return store_slab<false>(slab, rows, epilogue.bias(), activations + out.first_column + first_column + column,
                             out.stride);
  }
#pragma unroll 1
  for (int row = gpu::lane_index() * 4 / kColumns; row < rows; row += kInFlight * kRowStep) {
    typename Epilogue<T>::RowOperands operands[kInFlight];
    float4 sums[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      operands[i] = epilogue.load(first_row + min(row + i * kRowStep, rows - 1));
      sums[i] = slab.four(row + i * kRowStep, column);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (row + i * kRowStep < rows) epilogue.store(first_row + row + i * kRowStep, sums[i], operands[i]);
    }
  }
}

}  // namespace unspool::cuda
