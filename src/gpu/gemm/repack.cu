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
};

/// Rows are padded to an odd number of 32-bit words, so that a transposing store has no bank conflicts.
template <class Word>
using SharedTile = Word[kSide][kSide + 4 / sizeof(Word)];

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

  Word values[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    values[i] = inner < inner_end && outer(i) < outer_end ? source[outer(i) * stride + inner] : 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) tile[along_depth ? outer(i) : inner][along_depth ? inner : outer(i)] = values[i];
  __syncthreads();

  constexpr int kInWord = 4 / sizeof(Word);
#pragma unroll 4
  for (int i = thread_index(); i < kSide * kSide / kInWord; i += kThreads) {
    const int line = i * kInWord / kSide;
    const int k = i * kInWord % kSide;
    if (first_line + line >= p.to.lines || first_k + k >= p.to.line_stride) continue;
    Word* to = const_cast<Word*>(p.to.line<Word>(batch, first_line + line)) + first_k + k;
    *reinterpret_cast<std::uint32_t*>(to) = *reinterpret_cast<const std::uint32_t*>(&tile[line][k]);
  }
}

}  // namespace

void repack(const Queue& queue, int value_bytes, const Lines& from, const Lines& to, int depth, int batches) {
  const Params params{from, to, depth, (from.lines + kSide - 1) / kSide, (depth + kSide - 1) / kSide};
  launch("gemm::repack", value_bytes == 2 ? repack_kernel<std::uint16_t> : repack_kernel<std::uint32_t>,
         {dim3(params.line_tiles * params.depth_tiles * batches), kThreads, sizeof(SharedTile<std::uint32_t>)}, queue,
         params);
}

}  // namespace unspool::gpu::gemm_kernels
