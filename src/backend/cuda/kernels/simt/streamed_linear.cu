// The product of decode without tensor cores, where a few rows meet a weight that is read once, as in a GEMV.

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

constexpr int kThreads = kSlices * gpu::kWarpSize;
constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kColumnsEach = 4;
constexpr int kColumnStep = kPanel / kColumnsEach;

__device__ int own_chunk() { return gpu::lane_index() % gpu::kChunksInRow; }
__device__ int own_column(int i) { return i * kColumnStep + gpu::lane_index() / gpu::kChunksInRow; }

/// A lane's share of kSteps consecutive tiles, all in flight at once.
template <class T, int kSteps>
struct Tiles {
  __device__ __forceinline__ void load(const T* tile, int count) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step >= count) break;
#pragma unroll
      for (int i = 0; i < kColumnsEach; ++i) {
        // The swizzle repeats after eight rows, so two addresses and constant offsets reach them all.
        const T* upper = tile + chunk_in_tile(own_column(i % 2), own_chunk());
        const int offset = step * PackedMatrix::kTileValues + i / 2 * 8 * gpu::kTileDepth;
        chunks[step][i] = Chunk<T>::of_weight(upper + offset);
      }
    }
  }

  template <int kRows>
  __device__ __forceinline__ void multiply(const float* input, int stride, int rows, int count,
                                           float (&sums)[kRows][kColumnsEach]) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step >= count) break;
        // Unrolled, all the inputs of eight rows would load at once, and spill.
#pragma unroll(kRows > 4 && sizeof(T) == 2 ? 1 : 2)
      for (int half = 0; half < 2; ++half) {
        float4 weights[kColumnsEach];
#pragma unroll
        for (int i = 0; i < kColumnsEach; ++i) weights[i] = chunks[step][i].half(half);
        const float* own = input;
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const float4 values =
              ptx::load_input(reinterpret_cast<const float4*>(row_of(own, step, gpu::kTileDepth)) + half);
          // Past the edge the last row is repeated.
          if (row + 1 < rows) own += stride;
#pragma unroll
          for (int i = 0; i < kColumnsEach; ++i) sums[row][i] = add_dot(sums[row][i], weights[i], values);
        }
      }
    }
  }

  Chunk<T> chunks[kSteps][kColumnsEach];
};

template <int kRows>
using SliceSums = float[kSlices][kRows][kPanel];

/// Split-K GEMV in fp32 for up to kRows rows a block: input * weight^T and its epilogue.
///
/// A block takes one panel of 16 output columns, and each of its eight warps one slice of K. A lane takes eight values
/// of each step for four columns, so it loads an input once for four products, and weights go straight from memory to
/// registers. Eight lanes then add up their sums, and after one barrier the slices are added in order. Memory bandwidth
/// is the limit up to about eight rows. More rows take more blocks, which run side by side and share the weight in the
/// L2 cache.
template <class T, int kRows>
__global__ void __launch_bounds__(kThreads, kRows == 1 ? 3 : 2) streamed_linear_kernel(LinearParams p) {
  // As many tiles are in flight as the registers hold beside the sums.
  constexpr int kSteps = sizeof(T) == 4 || kRows > 4 ? 1 : kRows == 1 ? 3 : 2;
  ptx::release_successor();
  const auto groups = static_cast<unsigned>(divide_up(p.rows, kRows));
  const int first_row = static_cast<int>(blockIdx.x % groups) * kRows;
  const auto panel = static_cast<int>(blockIdx.x / groups);
  const int rows = min(kRows, p.rows - first_row);
  const int first_step = slice_start(gpu::warp_index(), p.weight.steps());
  int steps_left = slice_start(gpu::warp_index() + 1, p.weight.steps()) - first_step;

  const T* tile = p.weight.tile<T>(panel, first_step);
  Tiles<T, kSteps> tiles{};
  tiles.load(tile, steps_left);
  const float* input = row_of(static_cast<const float*>(p.input), first_row, p.weight.columns);
  input = row_of(row_of(input, first_step, gpu::kTileDepth), own_chunk(), 8);
  ptx::await_predecessor();

  float sums[kRows][kColumnsEach] = {};
#pragma unroll 1
  while (steps_left > 0) {
    tiles.multiply(input, p.weight.columns, rows, steps_left, sums);
    steps_left -= kSteps;
    tile = row_of(tile, kSteps, PackedMatrix::kTileValues);
    input = row_of(input, kSteps, gpu::kTileDepth);
    tiles.load(tile, steps_left);
  }

  auto& slices = *reinterpret_cast<SliceSums<kRows>*>(ptx::shared_memory());
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int i = 0; i < kColumnsEach; ++i) {
      const float sum = gpu::warp_reduce<gpu::kChunksInRow>(sums[row][i], gpu::Sum{});
      if (own_chunk() == 0) slices[gpu::warp_index()][row][own_column(i)] = sum;
    }
  }
  __syncthreads();

  const int row = gpu::thread_index() / 4;
  const int column = gpu::thread_index() % 4 * 4;
  if (row >= rows) return;
  const Epilogue<T, float> epilogue(p.output, panel * kPanel + column);
  const auto operands = epilogue.load(first_row + row);
  float4 total{};
#pragma unroll
  for (const auto& slice : slices) total = total + load4(&slice[row][column]);
  epilogue.store(first_row + row, total, operands);
}

template <int kRows>
void launch_rows(const gpu::Queue& queue, Format format, const LinearParams& params) {
  const gpu::LaunchShape shape{dim3(params.weight.panels() * divide_up(params.rows, kRows)), kThreads,
                               sizeof(SliceSums<kRows>)};
  with_type(format, [&](auto type) {
    gpu::launch("simt::streamed_linear", streamed_linear_kernel<decltype(type), kRows>, shape, queue, params);
  });
}

}  // namespace

void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  if (params.rows == 1) return launch_rows<1>(queue, format, params);
  if (params.rows <= 4) return launch_rows<4>(queue, format, params);
  launch_rows<8>(queue, format, params);
}

}  // namespace unspool::cuda::simt
