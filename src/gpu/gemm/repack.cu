// Copies a GEMM operand that the chosen kernel cannot read in place.

#include "gpu/gemm/product.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

constexpr int kSide = 64;
constexpr int kThreads = 256;

struct Params {
  Lines from;
  Lines to;
  int depth;
  int line_tiles;
  int depth_tiles;
  /// Whether a line holds real and imaginary parts in turn, which go to two lines.
  bool parts_alternate;
};

template <class Word>
constexpr int kInWord = sizeof(Word) < 4 ? 4 / sizeof(Word) : 1;

/// Rows are padded to an odd number of 32-bit or 64-bit words, so that a transposing store has no bank conflicts.
template <class Word>
using SharedTile = Word[kSide][kSide + kInWord<Word>];

/// Copies an operand into aligned lines that run along K, transposing it if need be, with zeros past the depth. A block
/// moves 64 lines by 64 values through shared memory, so that both its reads, along the source's unit stride, and its
/// writes coalesce. One block barrier lies between the two. Memory bandwidth is the limit.
template <class Word>
__global__ void __launch_bounds__(kThreads) repack_kernel(Params p) {
  auto& tile = *reinterpret_cast<SharedTile<Word>*>(ptx::shared_memory());
  const auto block = static_cast<int>(blockIdx.x);
  const int first_k = block % p.depth_tiles * kSide;
  const int first_line = block / p.depth_tiles % p.line_tiles * kSide;
  const int batch = block / p.depth_tiles / p.line_tiles;
  const bool along_depth = p.from.depth_stride == 1;
  const Word* source = p.from.line<Word>(batch, first_line) + first_k * p.from.depth_stride;
  const std::int64_t stride = along_depth ? p.from.line_stride : p.from.depth_stride;
  const int inner_end = along_depth ? p.depth - first_k : p.from.lines - first_line;
  const int outer_end = along_depth ? p.from.lines - first_line : p.depth - first_k;
  const int inner = thread_index() % kSide;
  constexpr int kEach = kSide * kSide / kThreads;
  const auto outer = [](int i) { return i * (kThreads / kSide) + thread_index() / kSide; };

  ptx::release_successor();
  ptx::await_predecessor();
  Word values[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    values[i] = inner < inner_end && outer(i) < outer_end ? source[outer(i) * stride + inner] : 0;
  const int place = p.parts_alternate ? inner % 2 * (kSide / 2) + inner / 2 : inner;
#pragma unroll
  for (int i = 0; i < kEach; ++i) tile[along_depth ? outer(i) : place][along_depth ? place : outer(i)] = values[i];
  __syncthreads();

  using Moved = std::conditional_t<sizeof(Word) == 8, Word, std::uint32_t>;
#pragma unroll 4
  for (int i = thread_index() * kInWord<Word>; i < kSide * kSide; i += kThreads * kInWord<Word>) {
    const int line = p.parts_alternate ? 2 * first_line + i / (kSide / 2) : first_line + i / kSide;
    const int k = p.parts_alternate ? first_k / 2 + i % (kSide / 2) : first_k + i % kSide;
    if (line >= p.to.lines || k >= p.to.line_stride) continue;
    Word* to = const_cast<Word*>(p.to.line<Word>(batch, line)) + k;
    *reinterpret_cast<Moved*>(to) = *reinterpret_cast<const Moved*>(&tile[i / kSide][i % kSide]);
  }
}

template <class Word>
void launch_repack(const Queue& queue, const Params& params, int batches) {
  launch("gemm::repack", repack_kernel<Word>,
         {dim3(params.line_tiles * params.depth_tiles * batches), kThreads, sizeof(SharedTile<Word>)}, queue, params);
}

}  // namespace

void repack(const Queue& queue, int value_bytes, const Lines& from, const Lines& to, int depth, int batches) {
  Params params{from, to, depth, 0, 0, false};
  if (to.lines != from.lines) {
    // As real values, a complex operand has twice as many along its unit stride.
    params.parts_alternate = from.depth_stride == 1;
    (params.parts_alternate ? params.depth : params.from.lines) *= 2;
    (params.parts_alternate ? params.from.line_stride : params.from.depth_stride) *= 2;
    params.from.batch_stride *= 2;
  }
  params.line_tiles = (params.from.lines + kSide - 1) / kSide;
  params.depth_tiles = (params.depth + kSide - 1) / kSide;
  if (value_bytes == 1) return launch_repack<std::uint8_t>(queue, params, batches);
  if (value_bytes == 2) return launch_repack<std::uint16_t>(queue, params, batches);
  if (value_bytes == 4) return launch_repack<std::uint32_t>(queue, params, batches);
  launch_repack<std::uint64_t>(queue, params, batches);
}

}  // namespace unspool::gpu::gemm_kernels
