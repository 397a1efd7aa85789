// Prefill attention on Hopper, for prompts and for an encoder's sources. It shares the mma tier's online softmax, and
// gives the same bits.

#include "backend/cuda/kernels/mma/prefill_job.cuh"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "unspool/gpu/gemm/tile.cuh"
#include "unspool/gpu/ptx/hopper.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::wgmma {
namespace {

constexpr int kKeys = 64;
constexpr int kStages = 3;
/// A box holds 64 columns of all the keys of a step, or of all its values.
constexpr int kBoxBytes = kKeys * gpu::kTileRowBytes;
/// The swizzle needs a start at a multiple of this.
constexpr int kAlignment = 1024;

using Job = mma::PrefillJob<kKeys>;
static_assert(Job::kWarps * kPageTokens == kKeys);

template <int kHead>
class Ring {
 public:
  static constexpr int kPartBytes = kHead / gpu::kTileDepth * kBoxBytes;
  static constexpr int kBytes = kStages * 2 * kPartBytes + kAlignment;

  __device__ ptx::SharedAddress keys(int step) const { return base_ + step % kStages * 2 * kPartBytes; }
  __device__ ptx::SharedAddress values(int step) const { return keys(step) + kPartBytes; }

  /// Starts to copy this warp's page. Tokens past the end become zero, as in mma::load_page().
  template <class T>
  __device__ __forceinline__ void load(const KvCacheLayer& cache, const Job& job, int step, int page) const {
    constexpr int kTokensAtOnce = gpu::kWarpSize / gpu::kChunksInRow;
    const int chunk = gpu::lane_index() % gpu::kChunksInRow;
    const int own_token = gpu::lane_index() / gpu::kChunksInRow;
    const int real_tokens = job.tile.keys - step * kKeys - Job::warp_row();
    const T* first = row_of(cache.tokens<T>(page, job.kv_head, 0), own_token, cache.head_size);
    if (job.has_step(step)) {
#pragma unroll
      for (int box = 0; box < kHead / gpu::kTileDepth; ++box) {
        const int column = box * gpu::kTileDepth + chunk * 8;
        const T* from = first + min(column, cache.head_size - 8);
#pragma unroll
        for (int token = 0; token < kPageTokens; token += kTokensAtOnce) {
          const bool real = token + own_token < real_tokens && column < cache.head_size;
          const int offset = box * kBoxBytes + gpu::tile_offset(Job::warp_row() + token + own_token, chunk);
          ptx::copy_async(keys(step) + offset, row_of(from, token, cache.head_size), real);
          ptx::copy_async(values(step) + offset, row_of(from, kPageTokens + token, cache.head_size), real);
        }
      }
    }
    ptx::commit_copies();
  }

 private:
  ptx::SharedAddress base_ = (ptx::shared_base() + kAlignment - 1) / kAlignment * kAlignment;
};

/// Adds softmax weights * values to the running output, and waits for the product.
template <class T, int kHead>
__device__ __forceinline__ void add_values(const float4 (&weights)[kKeys / 8], ptx::SharedAddress values,
                                           mma::WarpAttention<T, kHead>& state) {
  uint4 operands[kKeys / 16];
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) operands[j] = state.operand_of(weights[2 * j], weights[2 * j + 1]);
  ptx::begin_products();
#pragma unroll
  for (int j = 0; j < kKeys / 16; ++j) {
#pragma unroll
    for (int box = 0; box < kHead / gpu::kTileDepth; ++box) {
      const ptx::SharedAddress start = values + box * kBoxBytes + j * 16 * gpu::kTileRowBytes;
      ptx::wgmma_from_registers<T, true>(state.output + 8 * box, operands[j], ptx::describe_operand(start), true);
    }
  }
  ptx::commit_products();
  ptx::await_products<0>(state.output);
}

/// Flash attention for prefill with wgmma: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block is one warpgroup with up to 64 queries of one head. The queries and the softmax weights stay in registers.
/// Keys come in steps of 64: while the scores are multiplied, each warp copies one page of a later step into a ring of
/// three swizzled stages, and one barrier a step hands a stage over. The limit is the latency of a step's chain of
/// product, softmax and product, which another block on the multiprocessor partly hides.
template <class T, int kHead>
__global__ void __launch_bounds__(Job::kThreads, kHead == 64 ? 3 : 2) attention_kernel(PrefillAttentionParams params) {
  ptx::release_successor();
  const AttentionParams& p = params.attention;
  const Job job(params);
  const Ring<kHead> ring{};
  const auto page_of = [&](int step) { return job.page(step * Job::kWarps + gpu::warp_index()); };
  int pages[kStages];
#pragma unroll
  for (int i = 0; i < kStages; ++i) pages[i] = page_of(job.first_step + i);
  ptx::await_predecessor();

#pragma unroll
  for (int i = 0; i < kStages - 1; ++i) ring.template load<T>(p.cache, job, job.first_step + i, pages[i]);
  int next_page = pages[kStages - 1];
  mma::WarpAttention<T, kHead> state;
  job.load_queries(p, state);
#pragma unroll 1
  for (int step = job.first_step; job.has_step(step); ++step) {
    ptx::await_copies<kStages - 2>();
    ptx::fence_for_store();
    __syncthreads();
    float4 scores[kKeys / 8] = {};
    ptx::begin_products();
#pragma unroll
    for (int i = 0; i < kHead / 16; ++i) {
      const ptx::SharedAddress start = ring.keys(step) + i / 4 * kBoxBytes + i % 4 * 2 * gpu::kChunkBytes;
      ptx::wgmma_from_registers<T, false>(scores, state.queries[i], ptx::describe_operand(start), i > 0);
    }
    ptx::commit_products();
    ring.template load<T>(p.cache, job, step + kStages - 1, next_page);
    next_page = page_of(step + kStages);
    ptx::await_products<0>(scores);
    state.weigh(p, scores, job.sight(step), {job.head, job.head});
    add_values(scores, ring.values(step), state);
  }
  job.store(p, state);
}

}  // namespace

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    const bool narrow = params.attention.cache.head_size <= 64;
    gpu::launch("wgmma::prefill_attention", narrow ? attention_kernel<T, 64> : attention_kernel<T, kWidestHead>,
                {Job::grid(params), Job::kThreads, narrow ? Ring<64>::kBytes : Ring<kWidestHead>::kBytes}, queue,
                params);
  });
}

}  // namespace unspool::cuda::wgmma
