// The matrix product of prompts without tensor cores, on the shared main loop. A block makes one tile of the output,
// and widens each weight once, on its way into shared memory. Bound by fp32 multiply-adds.

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "unspool/gpu/gemm/simt_main_loop.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

using gpu::simt::BlockShape;
using gpu::simt::kDepth;
using gpu::simt::kSharedBytes;
using gpu::simt::ThreadSums;

/// A thread passes its sums through its own part of shared memory, so that one copy of the epilogue serves them all.
template <class T, class Shape>
__device__ __forceinline__ void finish(const LinearParams& p, const ThreadSums<Shape>& sums, int first_row,
                                       int first_column) {
  constexpr int kRows = 4 * Shape::kGroups;
  static_assert(kRows * Shape::kThreads * sizeof(float4) <= kSharedBytes<Shape>);
  float4* own = reinterpret_cast<float4*>(ptx::shared_memory()) + gpu::thread_index();
#pragma unroll
  for (int group = 0; group < Shape::kGroups; ++group) {
    const int column = first_column + Shape::column(group);
    if (column >= p.weight.rows) return;
#pragma unroll
    for (int i = 0; i < kRows; ++i) *row_of(own, i, Shape::kThreads) = sums.at[group][i];
    const Epilogue<T, float> epilogue(p.output, column);
#pragma unroll 1
    for (int i = 0; i < kRows; ++i) {
      const int row = first_row + Shape::row(i / 4) + i % 4;
      if (row < p.rows) epilogue.store(row, *row_of(own, i, Shape::kThreads), epilogue.load(row));
    }
  }
}

template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kGroups == 1 ? 3 : 2) tiled_linear_kernel(LinearParams p) {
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
  finish<T>(p, sums, first_row, first_column);
}

template <class Shape>
int count_tiles(const LinearParams& p) {
  return divide_up(p.rows, Shape::kRows) * divide_up(p.weight.rows, Shape::kColumns);
}

template <class Shape>
void launch_tiles(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const gpu::LaunchShape shape{dim3(count_tiles<Shape>(params)), Shape::kThreads, kSharedBytes<Shape>};
  with_type(format, [&](auto type) {
    gpu::launch("simt::tiled_linear", tiled_linear_kernel<decltype(type), Shape>, shape, queue, params);
  });
}

/// The outputs that the busiest multiprocessor makes, counting those past the edge.
template <class Shape>
std::int64_t busiest_load(const gpu::Queue& queue, const LinearParams& params) {
  return std::int64_t{divide_up(count_tiles<Shape>(params), queue.limits.multiprocessors)} * Shape::kRows *
         Shape::kColumns;
}

}  // namespace

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  using Large = BlockShape<16, 2>;
  using Small = BlockShape<8, 1>;
  // A small tile reads shared memory twice as often for each product, and runs at about two thirds of the speed.
  if (2 * busiest_load<Large>(queue, params) <= 3 * busiest_load<Small>(queue, params)) {
    launch_tiles<Large>(queue, format, params);
  } else {
    launch_tiles<Small>(queue, format, params);
  }
}

}  // namespace unspool::cuda::simt
