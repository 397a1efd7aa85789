// A block copies one layer of one page, 16 bytes at a time for each thread, and one more block copies the tokens' ids.
// A lane that has children is its own parent, so no block reads what another changes. Bound by latency for a few lanes,
// and by memory for many.

#include "backend/cuda/kernels/kv_cache.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

__device__ bool keeps_ids(const KvCache& cache) { return static_cast<int>(blockIdx.y) == cache.layers; }

/// Copies this block's part of a page's first `count` tokens.
__device__ __forceinline__ void copy_tokens(const KvCache& cache, int from, int to, int count) {
  const int thread = gpu::thread_index();
  if (keeps_ids(cache)) {
    if (thread < count) row_of(cache.tokens, to, kPageTokens)[thread] = row_of(cache.tokens, from, kPageTokens)[thread];
    return;
  }
  char* layer = cache.layer(static_cast<int>(blockIdx.y));
  const auto* source = reinterpret_cast<const uint4*>(layer + cache.page_bytes() * from);
  auto* target = reinterpret_cast<uint4*>(layer + cache.page_bytes() * to);
  const int token_chunks = cache.token_bytes / 16;
  const int wanted = count * token_chunks;
  const int total = cache.runs * wanted;
  const auto place = [&](int i) { return i / wanted * kPageTokens * token_chunks + i % wanted; };
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (int first = thread; first < total; first += kInFlight * kThreads) {
    uint4 chunks[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) chunks[i] = source[place(min(first + i * kThreads, total - 1))];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kThreads < total) target[place(first + i * kThreads)] = chunks[i];
    }
  }
}

__global__ void __launch_bounds__(kThreads) copy_page_kernel(CopyPageParams p) {
  ptx::await_predecessor();
  copy_tokens(p.cache, p.from, p.to, kPageTokens);
}

__device__ void inherit_pages(const FollowParams& p, const LaneInput& lane, const LaneInput& parent) {
  const int full_pages = lane.position / kPageTokens;
  for (int index = lane.shared_pages + gpu::thread_index(); index < full_pages; index += kThreads) {
    const bool just_filled = (index + 1) * kPageTokens == lane.position;
    const int page = just_filled ? parent.previous_page : row_of(p.ancestry, parent.slot, p.ancestry_stride)[index];
    if (just_filled || parent.slot != lane.slot) row_of(p.ancestry, lane.slot, p.ancestry_stride)[index] = page;
    p.splits[lane.first_split + index / KeySplit::kPages].pages[index % KeySplit::kPages] = page;
    if (lane.page_list >= 0) p.pages[lane.page_list + index] = page;
  }
}

__global__ void __launch_bounds__(kThreads) follow_kernel(FollowParams p) {
  // The embedding, which comes next, waits before it does anything.
  ptx::release_successor();
  ptx::await_predecessor();
  const LaneInput* own = p.lanes + blockIdx.x;
  const LaneInput lane = *own;
  if (lane.slot < 0) return;
  const int parent_index = lane.parent >= 0 ? lane.parent : p.slot_parents[lane.slot];
  const LaneInput parent = own[parent_index - lane.index];
  if (parent_index != lane.index) copy_tokens(p.cache, parent.page, lane.page, lane.position % kPageTokens);
  if (!keeps_ids(p.cache)) return;

  inherit_pages(p, lane, parent);
  if (gpu::thread_index() == 0 && lane.parent >= 0) {
    p.slot_tokens[lane.slot] = lane.token;
    p.slot_scores[lane.slot] = lane.score;
  }
}

}  // namespace

void copy_page(const gpu::Queue& queue, const CopyPageParams& params) {
  gpu::launch("copy_page", copy_page_kernel, {dim3(1, params.cache.layers + 1), kThreads}, queue, params);
}

void follow_parents(const gpu::Queue& queue, const FollowParams& params) {
  const dim3 blocks(params.lane_count, params.cache.layers + 1);
  gpu::launch("follow_parents", follow_kernel, {blocks, kThreads}, queue, params);
}

}  // namespace unspool::cuda
