// The GEMM for 16-bit floats on mma.sync tensor cores. Both operands must have K as their unit stride.

#include "gpu/gemm/float_output.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

template <class T, int kLines>
__device__ mma::TileLoader<kLines> loader_of(const Lines& lines, int batch, int first_line, int depth) {
  return mma::TileLoader<kLines>::of_rows(lines.line<T>(batch, first_line), lines.lines - first_line, lines.line_stride,
                                          depth);
}

/// Computes output = alpha * rows * columns^T + beta * output, with fp32 sums. A block makes one tile of one batch, and
/// each of its four warps a quarter of that, in mma::main_loop(), which has one block barrier for each step along K.
/// Each warp then passes its sums through shared memory, so that its stores coalesce. Blocks do not communicate. The
/// tensor cores limit a large product.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 2) mma_product_kernel(FloatProduct p) {
  ptx::require_mma<T>();
  const Tiling<Shape::kRows, Shape::kColumns> tile(p, blockIdx.x);
  mma::WarpSums<Shape> sums;
  mma::main_loop<T>(
      (p.depth + kTileDepth - 1) / kTileDepth, loader_of<T, Shape::kRows>(p.rows, tile.batch, tile.row, p.depth),
      loader_of<T, Shape::kColumns>(p.columns, tile.batch, tile.column, p.depth), sums, [](int /*step*/) {});

  const FloatOutput<T> output(p, tile.batch);
  mma::for_each_slab(
      sums, [&](int row, int column, const auto& slab) { output.store(tile.row + row, tile.column + column, slab); });
}

template <class T, class Shape>
void launch_tiles(const Queue& queue, const FloatProduct& product) {
  const auto tiles = static_cast<unsigned>(Tiling<Shape::kRows, Shape::kColumns>::count(product));
  launch("gemm::mma", mma_product_kernel<T, Shape>, {dim3(tiles), Shape::kThreads, Shape::kSharedBytes}, queue,
         product);
}

}  // namespace

template <class T>
void mma_product(const Queue& queue, const FloatProduct& product) {
  using mma::Large;
  using mma::Medium;
  const bool fills = std::min(product.rows.lines, product.columns.lines) > Medium::kRows &&
                     Tiling<Large::kRows, Large::kColumns>::count(product) >= queue.limits.multiprocessors * 2 / 3;
  if (!fills) return launch_tiles<T, Medium>(queue, product);
  if constexpr (std::is_same_v<T, F16>) {
    if (queue.limits.code_capability < 80) return launch_tiles<T, mma::TuringLarge>(queue, product);
  }
  launch_tiles<T, Large>(queue, product);
}

template void mma_product<F16>(const Queue&, const FloatProduct&);
template void mma_product<BF16>(const Queue&, const FloatProduct&);

}  // namespace unspool::gpu::gemm_kernels
