// The GEMM of prefill for a quantised weight, without tensor cores. Cards with the dp4a instruction go on to
// byte_linear.cu, unless the format does not suit it, and the rest run the kernel here.

#include "backend/cuda/kernels/quantised/floats.cuh"
#include "backend/cuda/kernels/simt/byte_linear.h"
#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/quantised_epilogue.cuh"
#include "backend/cuda/kernels/simt/tiled_product.cuh"
#include "unspool/gpu/ptx/occupancy.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

/// The main loop's loader for a quantised weight. A step of that loop is a quarter of a tile.
struct QuantisedReader {
  static constexpr int kSecondInput = 8;

  __device__ QuantisedReader(const PackedMatrix& matrix, int own_row, int own_half)
      : weight(matrix), row(own_row), half(own_half) {}

  __device__ __forceinline__ RowChunk operator()(int step) const { return {weight, row, step, half}; }

  const PackedMatrix& weight;
  int row;
  int half;
};

/// GEMM in fp32 for a quantised weight: input * weight^T and its epilogue.
///
/// A block makes one tile of the output, and a thread keeps 4 x 4 or 8 x 8 of its sums in registers. Steps of 16 along
/// K pass through a double buffer in shared memory, with one barrier a step, and each weight is dequantised on its way
/// there. The rate of fp32 multiply-adds is the limit. The large tile, and code for cards from Volta on, would spill
/// under the usual launch bound.
template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, ptx::kBeforeVolta&& Shape::kGroups == 1 ? Shape::kBlocks : 1)
    tiled_quantised_kernel(QuantisedParams p) {
  tiled_product<Shape, QuantisedReader>(p, [&](int column, auto function) { with_epilogue(p, column, function); });
}

}  // namespace

std::size_t quantised_scratch_bytes(const gpu::Queue& queue, const PackedMatrix& weight, int rows) {
  return multiplies_bytes(queue.limits) ? byte_scratch_bytes(weight, rows) : 0;
}

void tiled_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  if (multiplies_bytes(queue.limits) && has_byte_kernel(params.weight.tiles)) return byte_linear(queue, format, params);
  gpu::simt::with_best_shape(params.rows, params.weight.rows, 1, queue.limits, [&](auto shape, unsigned tiles) {
    using Shape = decltype(shape);
    gpu::launch("simt::tiled_quantised_linear", tiled_quantised_kernel<Shape>,
                {dim3(tiles), Shape::kThreads, gpu::simt::kSharedBytes<Shape>}, queue, QuantisedParams{params, format});
  });
}

}  // namespace unspool::cuda::simt
