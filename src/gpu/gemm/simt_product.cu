// The GEMM without tensor cores, for fp32, 16-bit floats and int8. Both operands must have K as their unit stride.

#include "gpu/gemm/output.cuh"
#include "unspool/gpu/gemm/simt_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

/// The values in each of the main loop's terms.
template <class T>
constexpr int kInTerm = sizeof(T) == 1 ? 4 : 1;

/// Past the last line a thread repeats it, and past the depth it reads zeros.
template <class T>
struct LineLoader {
  using Term = std::conditional_t<sizeof(T) == 1, float, T>;

  __device__ LineLoader(const Lines& lines, const Part& part, int first_line)
      : own(ptx::pinned(lines.line<T>(part.batch, min(first_line + thread_index() / 2, lines.lines - 1)) +
                        part.first_k + offset())),
        end(part.depth - offset()) {}

  __device__ static int offset() { return thread_index() % 2 * 8 * kInTerm<T>; }

  __device__ __forceinline__ Chunk<Term> operator()(int step) const {
    const int k = step * simt::kDepth * kInTerm<T>;
    return k < end ? Chunk<Term>::of_input(reinterpret_cast<const Term*>(own + k)) : Chunk<Term>{};
  }

  const T* own;
  int end;
};

/// Computes output = alpha * rows * columns^T + beta * output. A block makes one tile of one part in
/// simt::main_loop(): 128 x 128 outputs with 8 x 8 for each thread, or 32 x 64 with 4 x 4. There is one block barrier
/// for each step along K, and blocks do not communicate. The rate of multiply-adds limits a large product.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kBlocks) simt_product_kernel(const Product p) {
  if (sizeof(T) == 1) ptx::require_dp4a();
  const Tiling<Shape::kRows, Shape::kColumns> tile(p, blockIdx.x);
  const Part part = p.part(tile.part);
  constexpr int kRound = simt::kDepth * Shape::kAhead * kInTerm<T>;
  ptx::await_predecessor();
  simt::ThreadSums<Shape, SumOf<T>> sums;
  simt::main_loop((part.depth + kRound - 1) / kRound * Shape::kAhead, LineLoader<T>(p.rows, part, tile.row),
                  LineLoader<T>(p.columns, part, tile.column), sums);

  simt::for_each_column(sums, [&](int column, auto for_each_row) {
    with_output<T>(p, tile.part, [&](auto output) {
      [[maybe_unused]] Four<SumOf<T>> upper{};
      for_each_row([&](int row, const Four<SumOf<T>>& values) {
        if constexpr (decltype(output)::kComplex) {
          if (row % 2 == 1) output.store(tile.row + row - 1, tile.column + column, upper, values);
          upper = values;
        } else {
          output.store(tile.row + row, tile.column + column, values);
        }
      });
    });
  });
}

}  // namespace

template <class T>
void simt_product(const Queue& queue, const Product& product) {
  simt::with_best_shape(product.rows.lines, product.columns.lines, product.parts(), queue.limits,
                        [&](auto shape, unsigned tiles) {
                          using Shape = decltype(shape);
                          launch("gemm::simt", simt_product_kernel<T, Shape>,
                                 {dim3(tiles), Shape::kThreads, simt::kSharedBytes<Shape>}, queue, product);
                        });
}

template void simt_product<F16>(const Queue&, const Product&);
template void simt_product<BF16>(const Queue&, const Product&);
template void simt_product<std::int8_t>(const Queue&, const Product&);
template void simt_product<float>(const Queue&, const Product&);

}  // namespace unspool::gpu::gemm_kernels
