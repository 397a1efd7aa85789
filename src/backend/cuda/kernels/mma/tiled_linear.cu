// The matrix product of prompts and large batches, on the shared main loop. A block makes one tile of the output, and
// each warp then passes its quarter through shared memory, so that a thread finishes four consecutive columns. Large
// tiles are bound by the tensor cores; small ones spread a few rows over the card.

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

using gpu::mma::BlockShape;
using gpu::mma::WarpSums;

constexpr int kTileBytes = PackedMatrix::kTileValues * 2;

/// Loads a tile in pieces of 16 rows, with one chunk of each piece for each thread. Pieces past the edge are left as
/// they are, since nothing stores the outputs that they reach.
template <int kRows>
struct TileLoader {
  __device__ __forceinline__ void start(ptx::SharedAddress tile, int step) {
    const char* from = ptx::pinned(row_of(first, step, step_bytes));
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      if (i < pieces) copies[i].start(tile + offset + i * kTileBytes, row_of(from, i, piece_bytes));
    }
  }

  __device__ __forceinline__ void finish(ptx::SharedAddress tile) const {
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) copies[i].finish(tile + offset + i * kTileBytes);
  }

  const char* first;
  int offset;
  int pieces;
  int piece_bytes;
  int step_bytes;
  ptx::StagedCopy copies[kRows / 16] = {};
};

template <class Shape>
__device__ TileLoader<Shape::kRows> input_loader(const LinearParams& p, int first_row) {
  static_assert(Shape::kThreads == 16 * gpu::kChunksInRow);
  const int row = gpu::thread_index() / gpu::kChunksInRow;
  const int chunk = gpu::thread_index() % gpu::kChunksInRow;
  const int row_bytes = p.weight.columns * 2;
  const char* own_row = row_of(static_cast<const char*>(p.input), first_row + row, row_bytes);
  return {ptx::pinned(row_of(own_row, chunk, gpu::kChunkBytes)), gpu::tile_offset(row, chunk),
          divide_up(p.rows - first_row - row, 16), 16 * row_bytes, gpu::kTileRowBytes};
}

template <class Shape>
__device__ TileLoader<Shape::kColumns> weight_loader(const PackedMatrix& weight, int first_panel) {
  const int offset = gpu::thread_index() * gpu::kChunkBytes;
  return {ptx::pinned(reinterpret_cast<const char*>(weight.tile<std::uint16_t>(first_panel, 0)) + offset), offset,
          weight.panels() - first_panel, weight.steps() * kTileBytes, kTileBytes};
}

template <class T, class Shape>
__device__ __forceinline__ void finish(const LinearParams& p, const WarpSums<Shape>& sums, int first_row,
                                       int first_column) {
  constexpr int kStride = Shape::kWarpColumns + 8;
  static_assert(4 * Shape::kWarpRows * kStride * sizeof(float) <= Shape::kSharedBytes);
  float* staged = row_of(reinterpret_cast<float*>(ptx::shared_memory()), gpu::warp_index(), Shape::kWarpRows * kStride);
  const int lane = gpu::lane_index();
#pragma unroll
  for (int i = 0; i < WarpSums<Shape>::kDown; ++i) {
#pragma unroll
    for (int j = 0; j < WarpSums<Shape>::kAcross; ++j) {
      const int at = (16 * i + lane / 4) * kStride + 8 * j + lane % 4 * 2;
      const int below = at + 8 * kStride;
      *reinterpret_cast<float2*>(staged + at) = {sums.at[i][j].x, sums.at[i][j].y};
      *reinterpret_cast<float2*>(staged + below) = {sums.at[i][j].z, sums.at[i][j].w};
    }
  }
  ptx::sync_warp();

  constexpr int kLanesInRow = Shape::kWarpColumns / 4;
  constexpr int kRowStep = gpu::kWarpSize / kLanesInRow;
  constexpr int kInFlight = Shape::kWarpRows / kRowStep < 4 ? Shape::kWarpRows / kRowStep : 4;
  const int column = lane % kLanesInRow * 4;
  if (first_column + column >= p.weight.rows) return;
  const Epilogue<T> epilogue(p.output, first_column + column);
  const int rows = min(Shape::kWarpRows, p.rows - first_row);
#pragma unroll 1
  for (int row = lane / kLanesInRow; row < rows; row += kInFlight * kRowStep) {
    typename Epilogue<T>::RowOperands operands[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) operands[i] = epilogue.load(first_row + min(row + i * kRowStep, rows - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int at = row + i * kRowStep;
      if (at < rows) epilogue.store(first_row + at, load4(row_of(staged, at, kStride) + column), operands[i]);
    }
  }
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
      for (int i = 0; i < WarpSums<Shape>::kDown; ++i) {
#pragma unroll
        for (int j = 0; j < WarpSums<Shape>::kAcross; ++j) totals.at[i][j] = totals.at[i][j] + sums.at[i][j];
      }
      sums = {};
    }
  };
  gpu::mma::main_loop<T>(steps, input_loader<Shape>(p, first_row),
                         weight_loader<Shape>(p.weight, first_column / PackedMatrix::kPanelRows), sums, close_slice);
  finish<T>(p, kOrder == SumOrder::kSliced ? totals : sums, first_row + Shape::warp_row(),
            first_column + Shape::warp_column());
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
  using Large = BlockShape<128, 128, 3>;
  // Turing has 64 KB, and its copies pass through registers.
  using TuringLarge = BlockShape<128, 64, 2>;
  using Medium = BlockShape<64, 64, 4>;
  using Small = BlockShape<32, 32, 8>;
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
