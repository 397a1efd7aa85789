// Copies within the KV cache: a whole page for a fork, and a parent's unfinished page and state for a beam.

#include "backend/cuda/kernels/kv_cache.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

__device__ bool keeps_ids(const KvCache& cache) { return static_cast<int>(blockIdx.y) == cache.layer_count; }

/// Copies this block's part of a page's first `count` tokens.
__device__ __forceinline__ void copy_tokens(const KvCache& cache, int from, int to, int count) {
  const int thread = gpu::thread_index();
  if (keeps_ids(cache)) {
    if (thread < count && cache.tokens != nullptr)
      row_of(cache.tokens, to, kPageTokens)[thread] = row_of(cache.tokens, from, kPageTokens)[thread];
    return;
  }
  const LayerPages layer = cache.layers[blockIdx.y];
  const auto* source = reinterpret_cast<const uint4*>(layer.data + layer.page_bytes() * from);
  auto* target = reinterpret_cast<uint4*>(layer.data + layer.page_bytes() * to);
  const int token_chunks = layer.token_bytes / 16;
  const int wanted = count * token_chunks;
  const int total = layer.runs * wanted;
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

/// Copies one page of the KV cache to another, with the ids of its tokens.
///
/// Block y copies layer y, and one more block copies the ids. A thread moves 16 bytes at a time, with four loads in
/// flight. Threads share nothing, so the only wait is for the kernel before. A page is small, so latency is the limit.
__global__ void __launch_bounds__(kThreads) copy_page_kernel(CopyPageParams p) {
  ptx::await_predecessor();
  copy_tokens(p.cache, p.from, p.to, kPageTokens);
}

__device__ void inherit_pages(const FollowParams& p, const BeamInput& beam, const BeamInput& parent) {
  const int full_pages = beam.position / kPageTokens;
  for (int index = beam.first_inherited + gpu::thread_index(); index < full_pages; index += kThreads) {
    const bool just_filled = (index + 1) * kPageTokens == beam.position;
    const int page = just_filled ? parent.previous_page : row_of(p.ancestry, parent.slot, p.ancestry_stride)[index];
    if (just_filled || parent.slot != beam.slot) row_of(p.ancestry, beam.slot, p.ancestry_stride)[index] = page;
    if (p.splits != nullptr)
      p.splits[beam.first_split + index / KeySplit::kPages].pages[index % KeySplit::kPages] = page;
    if (beam.page_list >= 0) p.pages[beam.page_list + index] = page;
  }
}

/// Makes each beam continue its parent: copies the parent's unfinished page, and puts the parent's full pages in the
/// beam's page lists for this pass.
///
/// Block (x, y) copies layer y for beam x, 16 bytes at a time for each thread. One more block for each beam copies the
/// ids and writes the lists. A beam that has children is its own parent, so no block reads what another changes, and
/// there is no barrier. Latency is the limit for a few beams, and memory bandwidth for many.
__global__ void __launch_bounds__(kThreads) follow_kernel(FollowParams p) {
  // What comes next, up to the embedding, waits before it does anything.
  ptx::release_successor();
  ptx::await_predecessor();
  const BeamInput* own = p.beams + blockIdx.x;
  const BeamInput beam = *own;
  if (beam.slot < 0) return;
  const int parent_index = beam.parent >= 0 ? beam.parent : p.slot_parents[beam.slot];
  const BeamInput parent = own[parent_index - beam.index];
  if (parent_index != beam.index) copy_tokens(p.cache, parent.page, beam.page, beam.position % kPageTokens);
  if (!keeps_ids(p.cache)) return;

  inherit_pages(p, beam, parent);
  if (gpu::thread_index() == 0 && beam.parent >= 0) {
    p.slot_tokens[beam.slot] = beam.token;
    p.slot_scores[beam.slot] = beam.score;
  }
}

/// Copies each beam's parent's state to the beam's own, unless it is its own parent.
///
/// The blocks (x, y) share the copy for beam x, 16 bytes at a time for each thread, without a barrier. Memory bandwidth
/// is the limit.
__global__ void __launch_bounds__(kThreads) follow_states_kernel(FollowStatesParams p) {
  constexpr int kInFlight = 8;
  ptx::release_successor();
  ptx::await_predecessor();
  const BeamInput* own = p.beams + blockIdx.x;
  if (own->slot < 0) return;
  const BeamInput* parent = own + ((own->parent >= 0 ? own->parent : p.slot_parents[own->slot]) - own->index);
  if (parent == own) return;
  const auto* from = reinterpret_cast<const uint4*>(p.states[parent->state]);
  auto* to = reinterpret_cast<uint4*>(p.states[own->state]);
  const std::int64_t end = p.states.floats / 4;
  const std::int64_t stride = std::int64_t{gridDim.y} * kThreads;
#pragma unroll 1
  for (std::int64_t at = blockIdx.y * kThreads + gpu::thread_index(); at < end; at += kInFlight * stride) {
    uint4 chunks[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) chunks[i] = from[at + i * stride < end ? at + i * stride : at];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (at + i * stride < end) to[at + i * stride] = chunks[i];
    }
  }
}

}  // namespace

void copy_page(const gpu::Queue& queue, const CopyPageParams& params) {
  gpu::launch("copy_page", copy_page_kernel, {dim3(1, params.cache.layer_count + 1), kThreads}, queue, params);
}

void follow_parents(const gpu::Queue& queue, const FollowParams& params) {
  const dim3 blocks(params.beam_count, params.cache.layer_count + 1);
  gpu::launch("follow_parents", follow_kernel, {blocks, kThreads}, queue, params);
}

void follow_states(const gpu::Queue& queue, const FollowStatesParams& params) {
  const dim3 blocks(params.beam_count, queue.limits.multiprocessors);
  gpu::launch("follow_states", follow_states_kernel, {blocks, kThreads}, queue, params);
}

}  // namespace unspool::cuda
