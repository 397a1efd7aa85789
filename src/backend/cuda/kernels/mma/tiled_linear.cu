// The matrix product of prompts and large batches, on the shared main loop. A block makes one tile of the output, and
// each warp then passes its quarter through shared memory, so that a thread finishes four consecutive columns. Large
// tiles are bound by the tensor cores; small ones spread a few rows over the card.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/slab_epilogue.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

using namespace gpu::mma;

constexpr int kTileBytes = PackedMatrix::kTileValues * 2;

template <class Shape>
__device__ TileLoader<Shape::kColumns> weight_loader(const PackedMatrix& weight, int first_panel) {
  const int offset = gpu::thread_index() * gpu::kChunkBytes;
  return {ptx::pinned(reinterpret_cast<const char*>(weight.tile<std::uint16_t>(first_panel, 0)) + offset),
          std::int64_t{weight.steps()} * kTileBytes, kTileBytes, offset, weight.panels() - first_panel};
}

template <class T, class Shape, SumOrder kOrder>
__global__ void __launch_bounds__(Shape::kThreads, 2) tiled_linear_kernel(LinearParams p) {
  ptx::require_mma<T>();
  ptx::release_successor();
  // Neighbouring blocks share their weights, which then come from memory once.
  const auto row_tiles = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % row_tiles) * Shape::kRows;
  const int first_column = static_cast<int>(blockIdx.x / row_tiles) * Shape::kColumns;
  const int steps = p.weight.steps();

  WarpSums<Shape> sums;
  [[maybe_unused]] WarpSums<Shape> totals;
  [[maybe_unused]] int slice = 0;
  const auto close_slice = [&]([[maybe_unused]] int step) {
    if constexpr (kOrder == SumOrder::kSliced) {
      while (slice_start(slice + 1, steps) <= step) ++slice;
      if (slice_start(slice + 1, steps) != step + 1) return;
#pragma unroll
      for (int i = 0; i < WarpSums<Shape>::kDown * WarpSums<Shape>::kAcross; ++i)
        totals.at[i] = totals.at[i] + sums.at[i];
      sums = {};
    }
  };
  const auto inputs =
      TileLoader<Shape::kRows>::of_rows(row_of(static_cast<const T*>(p.input), first_row, p.weight.columns),
                                        p.rows - first_row, p.weight.columns, p.weight.columns);
  gpu::mma::main_loop<T>(steps, inputs, weight_loader<Shape>(p.weight, first_column / PackedMatrix::kPanelRows), sums,
                         close_slice);
  gpu::mma::for_each_slab(kOrder == SumOrder::kSliced ? totals : sums, [&](int row, int column, const auto& slab) {
    finish_slab<T>(p, first_row + row, first_column + column, slab);
  });
}

template <class Shape>
int count_tiles(const LinearParams& p) {
  return divide_up(p.rows, Shape::kRows) * divide_up(p.weight.rows, Shape::kColumns);
}

template <class T, class Shape, SumOrder kOrder>
void launch_tiles(const gpu::Queue& queue, const LinearParams& params) {
  gpu::launch("mma::tiled_linear", tiled_linear_kernel<T, Shape, kOrder>,
              {dim3(count_tiles<Shape>(params)), Shape::kThreads, Shape::kSharedBytes}, queue, params);
}

/// Takes the largest tile that the rows fill and that gives most multiprocessors a block.
template <class T, SumOrder kOrder>
void choose_tiles(const gpu::Queue& queue, const LinearParams& params) {
  const int enough = queue.limits.multiprocessors * 2 / 3;
  // The sliced order keeps two sets of sums, which leaves no registers for a large tile.
  if constexpr (kOrder == SumOrder::kWhole) {
    if (params.rows > Medium::kRows && count_tiles<Large>(params) >= enough) {
      if constexpr (std::is_same_v<T, gpu::F16>) {
        if (queue.limits.code_capability < 80) return launch_tiles<T, TuringLarge, kOrder>(queue, params);
      }
      return launch_tiles<T, Large, kOrder>(queue, params);
    }
  }
  if (params.rows > Small::kRows && count_tiles<Medium>(params) >= enough) {
    return launch_tiles<T, Medium, kOrder>(queue, params);
  }
  launch_tiles<T, Small, kOrder>(queue, params);
}

}  // namespace

void tiled_linear(const gpu::Queue& queue, Format format, SumOrder order, const LinearParams& params) {
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    (order == SumOrder::kWhole ? choose_tiles<T, SumOrder::kWhole> : choose_tiles<T, SumOrder::kSliced>)(queue, params);
  });
}

}  // namespace unspool::cuda::mma
