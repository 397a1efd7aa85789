// The GEMM for large fp32 products from capability 8.0. The lines of both operands must be their unit stride, which is
// the order in which an outer product takes them, so cp.async can fill shared memory without the registers.

#include <utility>

#include "gpu/gemm/output.cuh"
#include "unspool/gpu/gemm/simt_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

constexpr int kSide = 128;
constexpr int kThreads = 128;
constexpr int kDepth = 8;
constexpr int kStages = 3;
constexpr int kOperandBytes = kDepth * kSide * sizeof(float);
constexpr int kStageBytes = 2 * kOperandBytes;
/// A thread's squares of 4 x 4 sums.
constexpr int kDown = 4;
constexpr int kAcross = 2;

/// A thread copies four lines at two depths of each step. Past the last line it repeats lines, and past the depth it
/// writes zeros.
class Copier {
 public:
  __device__ Copier(const Lines& lines, const Part& part, int first_line)
      : next_(lines.line<float>(part.batch, min(first_line + 4 * lane_index(), (lines.lines - 1) / 4 * 4)) +
              (std::int64_t{part.first_k} + warp_index()) * lines.depth_stride),
        stride_(kDepth / 2 * lines.depth_stride) {}

  /// `left` is the depth from this thread's first copy on.
  __device__ __forceinline__ void copy_step(ptx::SharedAddress to, int left) {
    ptx::copy_async(to, next_, left > 0);
    ptx::copy_async(to + kOperandBytes / 2, next_ + stride_, left > kDepth / 2);
    next_ += 2 * stride_;
  }

 private:
  const float* next_;
  std::int64_t stride_;
};

/// A thread's values of both operands at one depth.
struct Factors {
  __device__ __forceinline__ void load(const char* own_rows, const char* own_columns, int k) {
    constexpr int kFours = kSide / 4;
#pragma unroll
    for (int i = 0; i < kDown; ++i)
      rows[i] = reinterpret_cast<const float4*>(own_rows)[k * kFours + i * kFours / kDown];
#pragma unroll
    for (int j = 0; j < kAcross; ++j)
      columns[j] = reinterpret_cast<const float4*>(own_columns)[k * kFours + j * kFours / kAcross];
  }

  /// Back and forth, so that each multiply-add shares a factor with the one before.
  __device__ __forceinline__ void multiply(float (&sums)[4 * kDown][4 * kAcross]) const {
    const auto pick = [](const float4& four, int i) {
      return i == 0 ? four.x : i == 1 ? four.y : i == 2 ? four.z : four.w;
    };
#pragma unroll
    for (int i = 0; i < 4 * kDown; ++i) {
#pragma unroll
      for (int turn = 0; turn < 4 * kAcross; ++turn) {
        const int j = i % 2 == 0 ? turn : 4 * kAcross - 1 - turn;
        sums[i][j] = fmaf(pick(rows[i / 4], i % 4), pick(columns[j / 4], j % 4), sums[i][j]);
      }
    }
  }

  float4 rows[kDown];
  float4 columns[kAcross];
};

/// The compiler declines `#pragma unroll` on a body of this size.
template <int... kIndices, class Visit>
__device__ __forceinline__ void unrolled(std::integer_sequence<int, kIndices...> /*indices*/, Visit visit) {
  (visit(std::integral_constant<int, kIndices>{}), ...);
}

/// Computes output = alpha * rows * columns^T + beta * output, with the bits of simt::main_loop(). A block makes
/// 128 x 128 outputs of one part, and a thread 16 x 8. Steps of 8 along K pass through a ring of three stages, with one
/// wait for copies and one block barrier each, and a depth's factors load while the one before is multiplied. Blocks do
/// not communicate. The rate of fp32 multiply-adds is the limit.
__global__ void __launch_bounds__(kThreads, 2) across_product_kernel(const Product p) {
  if (ptx::code_capability() < 80) return;
  const Tiling<kSide, kSide> tile(p, blockIdx.x);
  const Part part = p.part(tile.part);
  Copier rows(p.rows, part, tile.row);
  Copier columns(p.columns, part, tile.column);
  int left = part.depth - warp_index();
  const auto copy_step = [&](int stage) {
    const ptx::SharedAddress to = ptx::shared_base() + stage + 16 * thread_index();
    rows.copy_step(to, left);
    columns.copy_step(to + kOperandBytes, left);
    ptx::commit_copies();
    left -= kDepth;
  };
  ptx::await_predecessor();
  copy_step(0);
  copy_step(kStageBytes);
  ptx::await_copies<1>();
  __syncthreads();

  const char* own_rows = ptx::shared_memory() + 16 * simt::square_down();
  const char* own_columns = ptx::shared_memory() + kOperandBytes + 16 * simt::square_across();
  float sums[4 * kDown][4 * kAcross] = {};
  Factors factors[2];
  factors[0].load(own_rows, own_columns, 0);
  int reading = 0;
  int writing = (kStages - 1) * kStageBytes;
#pragma unroll 1
  for (int done = 0; done < part.depth; done += kDepth) {
    copy_step(writing);
    unrolled(std::make_integer_sequence<int, kDepth>{}, [&](auto index) {
      constexpr int kNext = (decltype(index)::value + 1) % kDepth;
      if constexpr (kNext == 0) {
        writing = reading;
        reading = reading == (kStages - 1) * kStageBytes ? 0 : reading + kStageBytes;
        ptx::await_copies<1>();
        __syncthreads();
      }
      factors[kNext % 2].load(own_rows + reading, own_columns + reading, kNext);
      factors[1 - kNext % 2].multiply(sums);
    });
  }
  ptx::await_copies<0>();
  __syncthreads();

  using Staged = simt::StagedSums<float, kThreads>;
  constexpr int kStagedRows = 8;
#pragma unroll
  for (int round = 0; round < 4 * kDown / kStagedRows * kAcross; ++round) {
    const int first = round / kAcross * kStagedRows;
    const int j = round % kAcross * 4;
#pragma unroll
    for (int i = first; i < first + kStagedRows; ++i)
      Staged::put(i - first, {sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]});
    const int column = tile.column + j / 4 * (kSide / kAcross) + 4 * simt::square_across();
#pragma unroll 1
    for (int i = first; i < first + kStagedRows; i += 2) {
      const int row = tile.row + i / 4 * (kSide / kDown) + 4 * simt::square_down() + i % 4;
      with_output<float>(p, tile.part, [&](auto output) {
        output.store(row, column, Staged::get(i - first), Staged::get(i - first + 1));
      });
    }
  }
}

}  // namespace

void across_product(const Queue& queue, const Product& product) {
  const auto tiles = static_cast<unsigned>(Tiling<kSide, kSide>::count(product));
  launch("gemm::across", across_product_kernel, {dim3(tiles), kThreads, kStages * kStageBytes}, queue, product);
}

}  // namespace unspool::gpu::gemm_kernels
