// The GEMM for integers, doubles and complex numbers, at any strides and on every card.

#include "gpu/gemm/arithmetic.cuh"
#include "gpu/gemm/product.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

constexpr int kSide = 64;
constexpr int kDepth = 8;
constexpr int kThreads = 256;
constexpr int kEach = 4;
constexpr int kLoads = kSide * kDepth / kThreads;

template <class T, class In>
__device__ void widen(In value, bool /*conjugate*/, T& to) {
  to = value;  // NOLINT(bugprone-signed-char-misuse): the bytes are numbers
}

template <class T, class In>
__device__ void widen(Complex<In> value, bool conjugate, Complex<T>& to) {
  to = {static_cast<T>(value.real), static_cast<T>(value.imaginary) * (conjugate ? -1 : 1)};
}

template <class Out>
using SharedLines = Out[kDepth][kSide + 4];

/// A thread's share of one step of an operand. Neighbouring threads follow the unit stride.
template <class In>
class Loader {
 public:
  __device__ Loader(const Lines& lines, int batch, int first_line)
      : lines_(lines), first_(lines.line<In>(batch, first_line)), real_lines_(lines.lines - first_line) {}

  __device__ __forceinline__ void load(int first_k, int depth) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const bool real = line(i) < real_lines_ && first_k + k(i) < depth;
      values_[i] = real ? first_[line(i) * lines_.line_stride + (first_k + k(i)) * lines_.depth_stride] : In{};
    }
  }

  template <class Out>
  __device__ __forceinline__ void share(SharedLines<Out>& to) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) widen(values_[i], lines_.conjugate, to[k(i)][line(i)]);
  }

 private:
  __device__ static int index(int i) { return i * kThreads + thread_index(); }
  __device__ int line(int i) const { return lines_.depth_stride == 1 ? index(i) / kDepth : index(i) % kSide; }
  __device__ int k(int i) const { return lines_.depth_stride == 1 ? index(i) % kDepth : index(i) / kSide; }

  const Lines& lines_;
  const In* first_;
  int real_lines_;
  In values_[kLoads];
};

/// Computes output = alpha * rows * columns^T + beta * output, for each batch. A block makes 64 x 64 outputs, 4 x 4 for
/// each thread. It walks K in steps of 8 through a double buffer in shared memory, with one block barrier for each
/// step, and converts each input to the sums' type on its way in. It uses no tensor cores, so arithmetic and
/// shared-memory reads limit it.
template <class In, class Out>
__global__ void __launch_bounds__(kThreads, 1) generic_product_kernel(Product p) {
  auto& stages = *reinterpret_cast<SharedLines<Out>(*)[2][2]>(ptx::shared_memory());
  const Tiling<kSide, kSide> tile(p, blockIdx.x);
  const auto own_row = [](int i) { return thread_index() / 16 * kEach + i; };
  const auto own_column = [](int j) { return j * 16 + thread_index() % 16; };
  Loader<In> rows(p.rows, tile.part, tile.row);
  Loader<In> columns(p.columns, tile.part, tile.column);
  rows.load(0, p.depth);
  columns.load(0, p.depth);

  Out sums[kEach][kEach] = {};
#pragma unroll 1
  for (int first_k = 0; first_k < p.depth; first_k += kDepth) {
    auto& stage = stages[first_k / kDepth % 2];
    rows.share(stage[0]);
    columns.share(stage[1]);
    __syncthreads();
    rows.load(first_k + kDepth, p.depth);
    columns.load(first_k + kDepth, p.depth);
#pragma unroll 4
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i) {
        Out& sum = sums[i / kEach][i % kEach];
        sum = add_product(sum, stage[0][k][own_row(i / kEach)], stage[1][k][own_column(i % kEach)]);
      }
    }
  }

  Out* outputs = static_cast<Out*>(p.output.data) + tile.part * p.output.batch_stride;
  const auto alpha = p.output.alpha<Out>();
  const auto beta = p.output.beta<Out>();
#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i) {
    const int row = tile.row + own_row(i / kEach);
    const int column = tile.column + own_column(i % kEach);
    if (row >= p.rows.lines || column >= p.columns.lines) continue;
    Out& output = outputs[row * p.output.row_stride + column];
    output = add_product(is_zero(beta) ? Out{} : add_product(Out{}, beta, output), alpha, sums[i / kEach][i % kEach]);
  }
}

}  // namespace

template <class In, class Out>
void generic_product(const Queue& queue, const Product& product) {
  const auto tiles = static_cast<unsigned>(Tiling<kSide, kSide>::count(product));
  launch("gemm::generic", generic_product_kernel<In, Out>, {dim3(tiles), kThreads, 4 * sizeof(SharedLines<Out>)}, queue,
         product);
}

template void generic_product<std::int8_t, std::int32_t>(const Queue&, const Product&);
template void generic_product<std::int8_t, float>(const Queue&, const Product&);
template void generic_product<Complex<std::int8_t>, Complex<float>>(const Queue&, const Product&);
template void generic_product<double, double>(const Queue&, const Product&);
template void generic_product<Complex<float>, Complex<float>>(const Queue&, const Product&);
template void generic_product<Complex<double>, Complex<double>>(const Queue&, const Product&);

}  // namespace unspool::gpu::gemm_kernels
