// The GEMM of prefill without tensor cores, on the main loop of gpu/gemm/simt_main_loop.cuh.

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/tiled_product.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

/// The main loop's loader for a weight of floats: it gives a thread eight values of its row for each step.
template <class T>
class FloatReader {
 public:
  static constexpr int kSecondInput = 4;

  __device__ FloatReader(const PackedMatrix& weight, int row, int half)
      : panel_(ptx::pinned<T>(weight.tile<T>(row / PackedMatrix::kPanelRows, 0))),
        first_chunk_(chunk_in_tile(row % PackedMatrix::kPanelRows, half)) {}

  __device__ __forceinline__ Chunk<T> operator()(int step) const {
    constexpr int kStepsInTile = gpu::kTileDepth / gpu::simt::kDepth;
    // The swizzle is an exclusive or, so this is chunk_in_tile() for the step's chunk.
    const int offset =
        step / kStepsInTile * PackedMatrix::kTileValues + (first_chunk_ ^ step % kStepsInTile * gpu::simt::kDepth);
    return Chunk<T>::of_weight(panel_ + offset);
  }

 private:
  const T* panel_;
  int first_chunk_;
};

/// GEMM in fp32: input * weight^T and its epilogue.
///
/// A block makes one tile of the output, and a thread keeps 4 x 4 or 8 x 8 of its sums in registers. Steps of 16 along
/// K pass through a double buffer in shared memory, with one barrier a step, and each weight is converted to fp32 once,
/// on its way there. The rate of fp32 multiply-adds is the limit.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks) tiled_linear_kernel(LinearParams p) {
  tiled_product<Shape, FloatReader<T>>(
      p, [&](int column, auto function) { function(Epilogue<T, float>(p.output, column)); });
}

}  // namespace

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  gpu::simt::with_best_shape(params.rows, params.weight.rows, 1, queue.limits, [&](auto shape, unsigned tiles) {
    using Shape = decltype(shape);
    const gpu::LaunchShape blocks{dim3(tiles), Shape::kThreads, gpu::simt::kSharedBytes<Shape>};
    with_type(format, [&](auto type) {
      gpu::launch("simt::tiled_linear", tiled_linear_kernel<decltype(type), Shape>, blocks, queue, params);
    });
  });
}

}  // namespace unspool::cuda::simt
