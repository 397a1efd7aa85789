#pragma once

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/gemm/simt_main_loop.cuh"

namespace unspool::cuda::simt {

/// Makes a block's tile of the output in fp32, on the shared main loop. Reader(weight, row, half) is that loop's loader
/// for a row of the weight, whose second four weights lie Reader::kSecondInput columns after the first.
/// with_epilogue(column, function) calls the function with that column's Epilogue.
template <class Shape, class Reader, class WithEpilogue>
__device__ __forceinline__ void tiled_product(const LinearParams& p, WithEpilogue with_epilogue) {
  using gpu::simt::kDepth;
  ptx::release_successor();
  // Neighbouring blocks read the same weights, which then come from memory once and from the L2 cache after that.
  const auto row_tiles = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % row_tiles) * Shape::kRows;
  const int first_column = static_cast<int>(blockIdx.x / row_tiles) * Shape::kColumns;

  // Past the edge a thread repeats the last row or column.
  const int line = gpu::thread_index() / 2;
  const int half = gpu::thread_index() % 2;
  const float* input = row_of(static_cast<const float*>(p.input), min(first_row + line, p.rows - 1), p.weight.columns);
  const float* own_input = ptx::pinned(row_of(input, half, Reader::kSecondInput == 4 ? 8 : 4));

  gpu::simt::ThreadSums<Shape> sums;
  gpu::simt::main_loop(
      p.weight.columns / kDepth,
      [&](int step) {
        const auto* from = reinterpret_cast<const uint4*>(row_of(own_input, step, kDepth));
        return Chunk<float>{{ptx::load_input(from), ptx::load_input(from + Reader::kSecondInput / 4)}};
      },
      Reader(p.weight, min(first_column + line, p.weight.rows - 1), half), sums);
  gpu::simt::for_each_column(sums, [&](int own_column, auto for_each_row) {
    if (first_column + own_column >= p.weight.rows) return;
    with_epilogue(first_column + own_column, [&](const auto& epilogue) {
      for_each_row([&](int row, float4 values) {
        if (first_row + row < p.rows) epilogue.store(first_row + row, values, epilogue.load(first_row + row));
      });
    });
  });
}

}  // namespace unspool::cuda::simt
