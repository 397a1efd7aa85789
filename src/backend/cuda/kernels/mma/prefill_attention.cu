// Prefill attention on tensor cores, for prompts and for an encoder's sources.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/prefill_job.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * gpu::kWarpSize;
constexpr int kBlockRows = 16 * kWarps;
constexpr int kBlocksInTile = QueryTile::kMaxRows / kBlockRows;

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

/// The block's part of its tile, as a tile of its own. It may have no rows.
__device__ QueryTile own_tile(const PrefillAttentionParams& all) {
  const auto index = static_cast<int>(blockIdx.x / all.attention.heads);
  const QueryTile tile = all.tiles[index / kBlocksInTile];
  const int first = index % kBlocksInTile * kBlockRows;
  const int rows = min(kBlockRows, tile.rows - first);
  const int position = tile.first_position + first;
  return {tile.first_row + first, rows, position, tile.page_list, all.causal ? position + rows : tile.keys};
}

/// Calls visit(place, index of the page, part) for the pages of keys or values that this warp brings to a stage.
template <int kHead, class Visit>
__device__ __forceinline__ void for_own_pages(int step, int stage, Visit visit) {
  constexpr int kPages = Buffers<kHead>::kKeys / kPageTokens;
#pragma unroll
  for (int i = 0; i < 2 * kPages / kWarps; ++i) {
    const int copy = i * kWarps + gpu::warp_index();
    visit(Buffers<kHead>::at(stage, copy / kPages) + copy % kPages * kPageTokens * kTokenBytes<kHead>,
          step * kPages + copy % kPages, copy / kPages);
  }
}

/// Starts to copy one step's keys and values from the KV cache, whose values are of type C.
template <class C, int kHead, class Job>
__device__ __forceinline__ void load_step(const KvCacheLayer& cache, const Job& job, int step, int stage) {
  for_own_pages<kHead>(step, stage, [&](ptx::SharedAddress place, int index, int part) {
    load_page<kHead>(place, cache.tokens<C>(job.page(index), job.kv_head, part), cache.head_size,
                     job.tile.keys - index * kPageTokens);
  });
  ptx::commit_copies();
}

/// Flash attention for prefill: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block takes up to 64 queries of one head, and each of its four warps keeps 16 of them in registers. The block
/// walks over the keys in steps of 64 (32 for the widest heads), which all warps read from a double buffer in shared
/// memory. One barrier a step hands a buffer over; a card with room for only one buffer needs two. Reading keys and
/// values from shared memory is the limit.
template <class T, class C, int kHead>
__global__ void __launch_bounds__(kThreads, kHead <= 128 ? 3 : 1) prefill_attention_kernel(Params all) {
  using B = Buffers<kHead>;
  ptx::require_mma<T>();
  ptx::release_successor();
  const AttentionParams& p = all.prefill.attention;
  const typename B::Job job(all.prefill, own_tile(all.prefill), static_cast<int>(blockIdx.x % p.heads),
                            gpu::warp_index());
  ptx::await_predecessor();
  if (job.tile.rows <= 0) return;

  load_step<C, kHead>(p.cache, job, job.first_step, job.first_step & (all.stages - 1));
  WarpAttention<T, kHead> state;
  job.load_queries(p, state);
  for (int step = job.first_step; job.has_step(step); ++step) {
    ptx::await_copies<0>();
    const int stage = step & (all.stages - 1);
    for_own_pages<kHead>(step, stage,
                         [](ptx::SharedAddress place, int /*index*/, int /*part*/) { widen_page<T, C, kHead>(place); });
    __syncthreads();
    const bool more = job.has_step(step + 1);
    if (more && all.stages == 2) load_step<C, kHead>(p.cache, job, step + 1, stage ^ 1);
    if (job.warp_sees(step)) {
      state.template absorb<B::kKeys>(p, B::at(stage, 0), B::at(stage, 1), job.sight(step), {job.head, job.head});
    }
    if (more && all.stages == 1) {
      __syncthreads();
      load_step<C, kHead>(p.cache, job, step + 1, 0);
    }
  }
  job.store(p, state);
}

}  // namespace

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  with_cache_types(format, params.attention.cache, [&](auto type, auto cached, auto capacity) {
    constexpr int kHead = decltype(capacity)::value;
    constexpr int kStageBytes = 2 * Buffers<kHead>::kPartBytes;
    const int stages = 2 * kStageBytes <= queue.limits.shared_bytes ? 2 : 1;
    const dim3 blocks(params.tile_count * kBlocksInTile * params.attention.heads);
    gpu::launch("mma::prefill_attention", prefill_attention_kernel<decltype(type), decltype(cached), kHead>,
                {blocks, kThreads, stages * kStageBytes}, queue, Params{params, stages});
  });
}

}  // namespace unspool::cuda::mma
