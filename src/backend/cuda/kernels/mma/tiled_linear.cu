// The tensor-core GEMM of prefill and of large decode batches, on the main loop of gpu/gemm/mma_main_loop.cuh. Where a
// split-K product has too few tiles to occupy the card, each slice of K gets blocks of its own, and a second kernel
// adds the slices.

#include <algorithm>

#include "backend/cuda/kernels/mma/float_loader.cuh"
#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/slab_epilogue.cuh"
#include "backend/cuda/kernels/mma/slice_totals.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

using namespace gpu::mma;

/// GEMM: input * weight^T and its epilogue, for a 16-bit weight.
///
/// A block of 2 x 2 warps makes one tile of the output. It pipelines steps of 64 along K through shared memory, with
/// one barrier a step. Each warp then passes its quarter of the tile through shared memory, so that a thread finishes
/// four consecutive columns. Tensor cores limit the large tiles; small tiles serve to spread a few rows over the card,
/// so that more multiprocessors read the weight.
template <class T, class Shape, SumOrder kOrder>
__global__ void __launch_bounds__(Shape::kThreads, 2) tiled_linear_kernel(LinearParams p) {
  ptx::require_mma<T>();
  ptx::release_successor();
  // Neighbouring blocks read the same weights, which then come from memory once and from the L2 cache after that.
  const auto row_tiles = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % row_tiles) * Shape::kRows;
  const int first_column = static_cast<int>(blockIdx.x / row_tiles) * Shape::kColumns;
  // With gridDim.y > 1 a block takes only slice blockIdx.y of K, and each slice's sums go to a matrix of their own.
  const auto own_slice = static_cast<int>(blockIdx.y);
  const int first_step = slice_start(own_slice, p.weight.steps());
  const int steps = gridDim.y == 1 ? p.weight.steps() : slice_start(own_slice + 1, p.weight.steps()) - first_step;

  WarpSums<Shape> sums;
  [[maybe_unused]] WarpSums<Shape> totals;
  [[maybe_unused]] int slice = 0;
  [[maybe_unused]] const int sliced_rows = p.sliced_rows - first_row - Shape::warp_row() - gpu::lane_index() / 4;
  constexpr int kPieces = WarpSums<Shape>::kDown * WarpSums<Shape>::kAcross;
  const auto after_step = [&]([[maybe_unused]] int step) {
    if constexpr (kOrder == SumOrder::kSliced) {
      while (slice_start(slice + 1, steps) <= step) ++slice;
      if (slice_start(slice + 1, steps) != step + 1) return;
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        close_slice_of_rows(sums.at[i], totals.at[i], sliced_rows - i / WarpSums<Shape>::kAcross * 16);
      }
    }
  };
  const T* first_input =
      row_of(row_of(static_cast<const T*>(p.input), first_row, p.weight.columns), first_step, kPadding);
  const auto inputs =
      TileLoader<Shape::kRows>::of_rows(first_input, p.rows - first_row, p.weight.columns, steps * kPadding);
  gpu::mma::main_loop<T>(steps, inputs,
                         weight_loader<Shape>(p.weight, first_column / PackedMatrix::kPanelRows, first_step), sums,
                         after_step);
  if constexpr (kOrder == SumOrder::kSliced) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) sums.at[i] = totals.at[i] + sums.at[i];
  }
  gpu::mma::for_each_slab(sums, [&](int row, int column, const auto& slab) {
    finish_slab<T>(p, own_slice * p.rows + first_row + row, (own_slice + 1) * p.rows, first_column + column, slab);
  });
}

constexpr int kAddingThreads = 128;

/// The reduction of split-K: adds the kSlices partial sums of each output in order, and runs the epilogue.
///
/// A block takes 512 columns of one row, and a thread four of them; threads do not synchronise. It runs only on
/// products with few outputs, so the latency of the launch and of its loads is the limit.
template <class T>
__global__ void __launch_bounds__(kAddingThreads) add_slices_kernel(LinearParams p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int column = (static_cast<int>(blockIdx.y) * kAddingThreads + gpu::thread_index()) * 4;
  const Epilogue<T> epilogue(p.output, min(column, p.weight.rows - 4));
  ptx::await_predecessor();
  if (column >= p.weight.rows) return;
  const auto operands = epilogue.load(row);
  float4 total{};
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    total = total + load4(row_of(p.slice_sums, slice * p.rows + row, p.weight.rows) + column);
  }
  epilogue.store(row, total, operands);
}

template <class Shape>
int count_tiles(const LinearParams& p) {
  return divide_up(p.rows, Shape::kRows) * divide_up(p.weight.rows, Shape::kColumns);
}

template <class T, class Shape, SumOrder kOrder>
void launch_tiles(const gpu::Queue& queue, const LinearParams& params, int slices = 1) {
  gpu::launch("mma::tiled_linear", tiled_linear_kernel<T, Shape, kOrder>,
              {dim3(count_tiles<Shape>(params), slices), Shape::kThreads, Shape::kSharedBytes}, queue, params);
}

/// Takes the largest tile that the rows fill and that gives most multiprocessors a block.
template <class T, SumOrder kOrder>
void choose_tiles(const gpu::Queue& queue, const LinearParams& params) {
  const int enough = queue.limits.multiprocessors * 2 / 3;
  // The split-K order keeps two sets of sums, which leaves no registers for a large tile.
  if constexpr (kOrder == SumOrder::kWhole) {
    if (params.rows > Medium::kRows && count_tiles<Large>(params) >= enough) {
      if constexpr (std::is_same_v<T, gpu::F16>) {
        if (queue.limits.code_capability < 80) return launch_tiles<T, TuringLarge, kOrder>(queue, params);
      }
      return launch_tiles<T, Large, kOrder>(queue, params);
    }
  }
  // The slices' sums should take no more memory than the weight.
  [[maybe_unused]] const bool few_long_sums =
      !params.has_both_orders() && 2 * kSlices * std::max(params.rows, Medium::kRows) <= params.weight.columns &&
      std::int64_t{params.rows} * params.weight.rows <= most_spread_outputs(queue.limits);
  if constexpr (kOrder == SumOrder::kSliced) {
    if (few_long_sums) {
      const auto launch = params.rows > Small::kRows ? launch_tiles<T, Medium, SumOrder::kWhole>
                                                     : launch_tiles<T, Small, SumOrder::kWhole>;
      launch(queue, to_slice_sums(params), kSlices);
      return add_slices(queue, std::is_same_v<T, gpu::F16> ? Format::kF16 : Format::kBF16, params);
    }
  }
  if ((kOrder == SumOrder::kSliced || params.rows > Small::kRows) && count_tiles<Medium>(params) >= enough) {
    return launch_tiles<T, Medium, kOrder>(queue, params);
  }
  launch_tiles<T, Small, kOrder>(queue, params);
}

}  // namespace

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    (params.order() == SumOrder::kSliced ? choose_tiles<T, SumOrder::kSliced>
                                         : choose_tiles<T, SumOrder::kWhole>)(queue, params);
  });
}

void add_slices(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const dim3 blocks(params.rows, divide_up(params.weight.rows, 4 * kAddingThreads));
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::add_slices", add_slices_kernel<decltype(type)>, {blocks, kAddingThreads}, queue, params);
  });
}

}  // namespace unspool::cuda::mma
