// An encoder's product with GELU, on the main loop of gpu/gemm/mma_main_loop.cuh.

#include "backend/cuda/kernels/mma/float_loader.cuh"
#include "backend/cuda/kernels/pooling/gelu.cuh"
#include "backend/cuda/kernels/pooling/kernels.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

/// GELU(input * weight^T + bias).
///
/// A block of 2 x 2 warps makes one tile of the output, with one barrier for each step of 64 along K. Each warp passes
/// its quarter through shared memory, so that a thread stores four consecutive columns. Tensor cores are the limit of
/// the large tiles, and latency of the small ones.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 2) gelu_linear_kernel(EncoderLinearParams p) {
  ptx::require_mma<T>();
  ptx::release_successor();
  // Neighbouring blocks read the same rows. The weight is small enough to stay in the L2 cache.
  const auto column_tiles = static_cast<unsigned>(divide_up(p.weight.rows, Shape::kColumns));
  const int top = static_cast<int>(blockIdx.x / column_tiles) * Shape::kRows;
  const int left = static_cast<int>(blockIdx.x % column_tiles) * Shape::kColumns;
  const int depth = p.weight.columns;
  gpu::mma::WarpSums<Shape> sums;
  gpu::mma::main_loop<T>(p.weight.steps(),
                         gpu::mma::TileLoader<Shape::kRows>::of_rows(row_of(static_cast<const T*>(p.input), top, depth),
                                                                     p.rows - top, depth, depth),
                         mma::weight_loader<Shape>(p.weight, left / PackedMatrix::kPanelRows, 0), sums,
                         [](int /*step*/) {});
  gpu::mma::for_each_slab(sums, [&](int slab_top, int slab_left, const auto& slab) {
    constexpr int kLanesInRow = Shape::kWarpColumns / 4;
    const int own = gpu::lane_index() % kLanesInRow * 4;
    const int column = left + slab_left + own;
    if (column >= p.weight.rows) return;
    const float4 bias = load4(p.bias + column);
#pragma unroll
    for (int first = 0; first < 16; first += gpu::kWarpSize / kLanesInRow) {
      const int in_slab = first + gpu::lane_index() / kLanesInRow;
      const int row = top + slab_top + in_slab;
      const float4 values = short_gelu(slab.four(in_slab, own) + bias);
      if (row < p.rows) store4(row_of(static_cast<T*>(p.output), row, p.weight.rows) + column, values);
    }
  });
}

template <class Shape>
int tiles_of(const EncoderLinearParams& p) {
  return divide_up(p.rows, Shape::kRows) * divide_up(p.weight.rows, Shape::kColumns);
}

template <class T, class Shape>
void launch_gelu_tiles(const gpu::Queue& queue, const EncoderLinearParams& params) {
  gpu::launch("mma_gelu_linear", gelu_linear_kernel<T, Shape>,
              {dim3(tiles_of<Shape>(params)), Shape::kThreads, Shape::kSharedBytes}, queue, params);
}

}  // namespace

void mma_gelu_linear(const gpu::Queue& queue, Format format, const EncoderLinearParams& params) {
  using namespace gpu::mma;
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    if (3 * tiles_of<Large>(params) < queue.limits.multiprocessors || params.rows <= Medium::kRows) {
      return launch_gelu_tiles<T, Small>(queue, params);
    }
    if constexpr (std::is_same_v<T, gpu::F16>) {
      if (queue.limits.code_capability < 80) return launch_gelu_tiles<T, TuringLarge>(queue, params);
    }
    launch_gelu_tiles<T, Large>(queue, params);
  });
}

}  // namespace unspool::cuda
