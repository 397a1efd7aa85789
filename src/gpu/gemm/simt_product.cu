// The GEMM for fp32 and 16-bit floats without tensor cores. Both operands must have K as their unit stride.

#include "gpu/gemm/float_output.cuh"
#include "unspool/gpu/gemm/simt_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

/// Past the last line a thread repeats it, and past the depth it reads zeros.
template <class T>
struct LineLoader {
  __device__ LineLoader(const Lines& lines, int batch, int first_line, int depth)
      : own(ptx::pinned(lines.line<T>(batch, min(first_line + thread_index() / 2, lines.lines - 1)) + offset())),
        end(depth - offset()) {}

  __device__ static int offset() { return thread_index() % 2 * 8; }

  __device__ __forceinline__ Chunk<T> operator()(int step) const {
    const int k = step * simt::kDepth;
    return k < end ? Chunk<T>::of_input(own + k) : Chunk<T>{};
  }

  const T* own;
  int end;
};

/// Computes output = alpha * rows * columns^T + beta * output, with fp32 sums. A block makes one tile of one batch in
/// simt::main_loop(): 128 x 128 outputs with 8 x 8 for each thread, or 32 x 64 with 4 x 4. There is one block barrier
/// for each step along K, and blocks do not communicate. The rate of fp32 multiply-adds limits a large product.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks) simt_product_kernel(FloatProduct p) {
  const Tiling<Shape::kRows, Shape::kColumns> tile(p, blockIdx.x);
  constexpr int kRound = simt::kDepth * Shape::kAhead;
  simt::ThreadSums<Shape> sums;
  simt::main_loop((p.depth + kRound - 1) / kRound * Shape::kAhead, LineLoader<T>(p.rows, tile.batch, tile.row, p.depth),
                  LineLoader<T>(p.columns, tile.batch, tile.column, p.depth), sums);

  const FloatOutput<T> output(p, tile.batch);
  simt::for_each_column(sums, [&](int column, auto for_each_row) {
    for_each_row([&](int row, float4 values) { output.store(tile.row + row, tile.column + column, values); });
  });
}

}  // namespace

template <class T>
void simt_product(const Queue& queue, const FloatProduct& product) {
  simt::with_best_shape(product.rows.lines, product.columns.lines, product.batches, queue.limits,
                        [&](auto shape, unsigned tiles) {
                          using Shape = decltype(shape);
                          launch("gemm::simt", simt_product_kernel<T, Shape>,
                                 {dim3(tiles), Shape::kThreads, simt::kSharedBytes<Shape>}, queue, product);
                        });
}

template void simt_product<F16>(const Queue&, const FloatProduct&);
template void simt_product<BF16>(const Queue&, const FloatProduct&);
template void simt_product<float>(const Queue&, const FloatProduct&);

}  // namespace unspool::gpu::gemm_kernels
