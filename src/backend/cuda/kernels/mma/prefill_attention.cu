// Prefill attention on tensor cores, for prompts and for an encoder's sources.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/prefill_job.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

template <int kHead>
struct Buffers {
  static constexpr int kKeys = kHead <= 128 ? 64 : 32;
  using Job = PrefillJob<kKeys>;
  static constexpr int kPartBytes = kKeys * kTokenBytes<kHead>;

  /// `part` is 0 for keys and 1 for values.
  __device__ static ptx::SharedAddress at(int stage, int part) {
    return ptx::shared_base() + (stage * 2 + part) * kPartBytes;
  }
};

struct Params {
  PrefillAttentionParams prefill;
  /// 2, or 1 where shared memory is short.
  int stages;
};

/// Starts to copy one step's keys and values from the KV cache into a stage. Each warp copies whole pages.
template <class T, int kHead, class Job>
__device__ __forceinline__ void load_step(const KvCacheLayer& cache, const Job& job, int step, int stage) {
  constexpr int kPages = Buffers<kHead>::kKeys / kPageTokens;
#pragma unroll
  for (int i = 0; i < 2 * kPages / Job::kWarps; ++i) {
    const int copy = i * Job::kWarps + gpu::warp_index();
    const int index = step * kPages + copy % kPages;
    load_page<kHead>(Buffers<kHead>::at(stage, copy / kPages) + copy % kPages * kPageTokens * kTokenBytes<kHead>,
                     cache.tokens<T>(job.page(index), job.kv_head, copy / kPages), cache.head_size,
                     job.tile.keys - index * kPageTokens);
  }
  ptx::commit_copies();
}

/// Flash attention for prefill: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block takes up to 64 queries of one head, and each of its four warps keeps 16 of them in registers. The block
/// walks over the keys in steps of 64 (32 for the widest heads), which all warps read from a double buffer in shared
/// memory. One barrier a step hands a buffer over; a card with room for only one buffer needs two. Reading keys and
/// values from shared memory is the limit.
template <class T, int kHead>
__global__ void __launch_bounds__(Buffers<kHead>::Job::kThreads, kHead <= 128 ? 3 : 1)
    prefill_attention_kernel(Params all) {
  using B = Buffers<kHead>;
  ptx::require_mma<T>();
  ptx::release_successor();
  const AttentionParams& p = all.prefill.attention;
  const typename B::Job job(all.prefill);
  ptx::await_predecessor();

  load_step<T, kHead>(p.cache, job, job.first_step, job.first_step & (all.stages - 1));
  WarpAttention<T, kHead> state;
  job.load_queries(p, state);
  for (int step = job.first_step; job.has_step(step); ++step) {
    ptx::await_copies<0>();
    __syncthreads();
    const int stage = step & (all.stages - 1);
    const bool more = job.has_step(step + 1);
    if (more && all.stages == 2) load_step<T, kHead>(p.cache, job, step + 1, stage ^ 1);
    if (job.warp_sees(step)) {
      state.template absorb<B::kKeys>(p, B::at(stage, 0), B::at(stage, 1), job.sight(step), {job.head, job.head});
    }
    if (more && all.stages == 1) {
      __syncthreads();
      load_step<T, kHead>(p.cache, job, step + 1, 0);
    }
  }
  job.store(p, state);
}

}  // namespace

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  with_half_type(format, [&](auto type) {
    with_head_capacity(params.attention.cache.head_size, [&](auto capacity) {
      constexpr int kHead = decltype(capacity)::value;
      using Job = typename Buffers<kHead>::Job;
      constexpr int kStageBytes = 2 * Buffers<kHead>::kPartBytes;
      const int stages = 2 * kStageBytes <= queue.limits.shared_bytes ? 2 : 1;
      gpu::launch("mma::prefill_attention", prefill_attention_kernel<decltype(type), kHead>,
                  {Job::grid(params), Job::kThreads, stages * kStageBytes}, queue, Params{params, stages});
    });
  });
}

}  // namespace unspool::cuda::mma
