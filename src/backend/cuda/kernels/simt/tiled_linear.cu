// The matrix product of prompts without tensor cores, on the shared main loop. A block makes one tile of the output,
// and widens each weight once, on its way into shared memory. Bound by fp32 multiply-adds.

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "unspool/gpu/gemm/simt_main_loop.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

using gpu::simt::kDepth;
using gpu::simt::kSharedBytes;
using gpu::simt::ThreadSums;

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks) tiled_linear_kernel(LinearParams p) {
  ptx::release_successor();
  // Neighbouring blocks share their weights, which then come from memory once.
  const auto row_tiles = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % row_tiles) * Shape::kRows;
  const int first_column = static_cast<int>(blockIdx.x / row_tiles) * Shape::kColumns;

  // Past the edge a thread repeats the last row or column.
  const int line = gpu::thread_index() / 2;
  const int half = gpu::thread_index() % 2;
  const float* input = row_of(static_cast<const float*>(p.input), min(first_row + line, p.rows - 1), p.weight.columns);
  const float* own_input = ptx::pinned(row_of(input, half, 8));
  const int column = min(first_column + line, p.weight.rows - 1);
  const T* own_panel = ptx::pinned<T>(p.weight.tile<T>(column / PackedMatrix::kPanelRows, 0));
  const int first_chunk = chunk_in_tile(column % PackedMatrix::kPanelRows, half);
  constexpr int kStepsInTile = gpu::kTileDepth / kDepth;

  ThreadSums<Shape> sums;
  gpu::simt::main_loop(
      p.weight.columns / kDepth, [&](int step) { return Chunk<float>::of_input(row_of(own_input, step, kDepth)); },
      [&](int step) {
        // The swizzle is an exclusive or, so this is chunk_in_tile() for the step's chunk.
        const int offset =
            step / kStepsInTile * PackedMatrix::kTileValues + (first_chunk ^ step % kStepsInTile * kDepth);
        return Chunk<T>::of_weight(own_panel + offset);
      },
      sums);
  gpu::simt::for_each_column(sums, [&](int own_column, auto for_each_row) {
    if (first_column + own_column >= p.weight.rows) return;
    const Epilogue<T, float> epilogue(p.output, first_column + own_column);
    for_each_row([&](int row, float4 values) {
      if (first_row + row < p.rows) epilogue.store(first_row + row, values, epilogue.load(first_row + row));
    });
  });
}

}  // namespace

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  gpu::simt::with_best_shape(params.rows, params.weight.rows, 1, queue.limits, [&](auto shape, unsigned tiles) {
    using Shape = decltype(shape);
    const gpu::LaunchShape blocks{dim3(tiles), Shape::kThreads, kSharedBytes<Shape>};
    with_type(format, [&](auto type) {
      gpu::launch("simt::tiled_linear", tiled_linear_kernel<decltype(type), Shape>, blocks, queue, params);
    });
  });
}

}  // namespace unspool::cuda::simt
