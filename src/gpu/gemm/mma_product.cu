// The GEMM on mma.sync tensor cores. Both operands must have K as their unit stride.

#include "gpu/gemm/output.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

/// Doubles take twice the registers, so eight warps share a large tile.
using LargeOfDoubles = mma::BlockShape<128, 128, 3, 4>;
/// For a product that leaves multiprocessors idle: many of its loads are in flight at once.
using Narrow = mma::BlockShape<32, 64, 8>;

/// A TileLoader with a pointer for each piece, which repeats the last line past the edge. Products of doubles leave few
/// cycles for addresses and predicates.
template <int kLines, int kThreads>
class DoubleLoader {
 public:
  using Reader = DoubleReader;

  __device__ DoubleLoader(const Lines& lines, const Part& part, int first_line) {
    const int row = thread_index() / kChunksInRow;
    const int chunk = thread_index() % kChunksInRow;
    offset_ = tile_offset(row, chunk);
    real_steps_ = (part.depth - 2 * chunk + kStepValues - 1) / kStepValues;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int line = min(first_line + row + i * kPieceRows, lines.lines - 1);
      firsts_[i] = ptx::pinned(lines.line<double>(part.batch, line) + part.first_k + 2 * chunk);
    }
  }

  __device__ __forceinline__ void start(ptx::SharedAddress tile, int step) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      ptx::copy_async(tile + offset_ + i * kPieceRows * kTileRowBytes, firsts_[i] + std::int64_t{step} * kStepValues,
                      step < real_steps_);
    }
  }

  __device__ void finish(ptx::SharedAddress /*tile*/) const {}

 private:
  static constexpr int kStepValues = kTileRowBytes / sizeof(double);
  static constexpr int kPieceRows = kThreads / kChunksInRow;
  static constexpr int kPieces = kLines / kPieceRows;

  const double* firsts_[kPieces];
  int offset_;
  int real_steps_;
};

template <class T, class Shape, int kLines>
__device__ auto loader_of(const Lines& lines, const Part& part, int first_line) {
  if constexpr (sizeof(T) == 8) {
    return DoubleLoader<kLines, Shape::kThreads>(lines, part, first_line);
  } else {
    return mma::TileLoader<kLines, sizeof(T)>::of_rows(lines.line<T>(part.batch, first_line) + part.first_k,
                                                       lines.lines - first_line, lines.line_stride, part.depth);
  }
}

/// Computes output = alpha * rows * columns^T + beta * output. A block makes one tile of one part, and each of its
/// warps a share of that, in mma::main_loop(), which has one block barrier for each step along K.
/// Each warp then passes its sums through shared memory, so that its stores coalesce. Blocks do not communicate. The
/// tensor cores limit a large product.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 256 / Shape::kThreads) mma_product_kernel(const Product p) {
  constexpr int kStepValues = kTileRowBytes / sizeof(T);
  ptx::require_mma<T>();
  const Tiling<Shape::kRows, Shape::kColumns> tile(p, blockIdx.x);
  const Part part = p.part(tile.part);
  const auto rows = loader_of<T, Shape, Shape::kRows>(p.rows, part, tile.row);
  const auto columns = loader_of<T, Shape, Shape::kColumns>(p.columns, part, tile.column);
  ptx::await_predecessor();
  // Not earlier, or the blocks of several later kernels would crowd on the idle multiprocessors.
  ptx::release_successor();
  mma::WarpSums<Shape, SumOf<T>> sums;
  mma::main_loop<T>((part.depth + kStepValues - 1) / kStepValues, rows, columns, sums, [](int /*step*/) {});

  mma::for_each_slab(sums, [&](int row, int column, const auto& slab) {
    with_output<T>(p, tile.part, [&](auto output) { output.store(tile.row + row, tile.column + column, slab); });
  });
}

template <class Shape>
std::int64_t tiles_of(const Product& product) {
  return Tiling<Shape::kRows, Shape::kColumns>::count(product);
}

template <class T, class Shape>
void launch_tiles(const Queue& queue, const Product& product) {
  launch("gemm::mma", mma_product_kernel<T, Shape>,
         {dim3(static_cast<unsigned>(tiles_of<Shape>(product))), Shape::kThreads, Shape::kSharedBytes}, queue, product);
}

}  // namespace

template <class T>
void mma_product(const Queue& queue, const Product& product) {
  using Large = std::conditional_t<sizeof(T) == 8, LargeOfDoubles, mma::Large>;
  using mma::Medium;
  const DeviceLimits& limits = queue.limits;
  if ((tiles_of<Narrow>(product) <= limits.multiprocessors || product.rows.lines <= Narrow::kRows) &&
      limits.shared_bytes >= Narrow::kSharedBytes) {
    return launch_tiles<T, Narrow>(queue, product);
  }
  const bool fills = std::min(product.rows.lines, product.columns.lines) > Medium::kRows &&
                     tiles_of<Large>(product) >= limits.multiprocessors * 2 / 3;
  if (!fills) return launch_tiles<T, Medium>(queue, product);
  if constexpr (std::is_same_v<T, F16> || sizeof(T) == 1) {
    if (limits.code_capability < 80) return launch_tiles<T, mma::TuringLarge>(queue, product);
  }
  launch_tiles<T, Large>(queue, product);
}

template void mma_product<F16>(const Queue&, const Product&);
template void mma_product<BF16>(const Queue&, const Product&);
template void mma_product<std::int8_t>(const Queue&, const Product&);
template void mma_product<double>(const Queue&, const Product&);

}  // namespace unspool::gpu::gemm_kernels
