// Flash-style attention for prompts and sources. A block takes up to 64 queries of one head, 16 for each warp, and
// walks over the keys in steps that start at fixed positions, so a result does not depend on how the prompt was
// chunked. One barrier a step hands over a double buffer. Reading keys and values from shared memory is the limit.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/warp_attention.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kWarps = QueryTile::kMaxRows / 16;
constexpr int kThreads = kWarps * gpu::kWarpSize;

template <int kHead>
struct Buffers {
  static constexpr int kKeys = kHead <= 128 ? 64 : 32;
  static constexpr int kPartBytes = kKeys * kTokenBytes<kHead>;

  /// `part` is 0 for keys and 1 for values.
  __device__ static ptx::SharedAddress at(int stage, int part) {
    return ptx::shared_base() + (stage * 2 + part) * kPartBytes;
  }
};

struct Params {
  PromptAttentionParams prompt;
  /// 2, or 1 where shared memory is short.
  int stages;
};

template <class T, int kHead>
__device__ __forceinline__ void load_step(const CacheLayer& cache, const int* pages, int kv_head, int step, int stage,
                                          int keys) {
  constexpr int kPages = Buffers<kHead>::kKeys / kPageTokens;
#pragma unroll
  for (int i = 0; i < 2 * kPages / kWarps; ++i) {
    const int job = i * kWarps + gpu::warp_index();
    const int index = step * kPages + job % kPages;
    const int real_tokens = keys - index * kPageTokens;
    load_page<kHead>(Buffers<kHead>::at(stage, job / kPages) + job % kPages * kPageTokens * kTokenBytes<kHead>,
                     cache.tokens<T>(pages[real_tokens > 0 ? index : 0], kv_head, job / kPages), cache.head_size,
                     real_tokens);
  }
  ptx::commit_copies();
}

template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, kHead <= 128 ? 3 : 1) prompt_attention_kernel(Params all) {
  ptx::require_mma<T>();
  ptx::release_successor();
  constexpr int kKeys = Buffers<kHead>::kKeys;
  const PromptAttentionParams& params = all.prompt;
  const AttentionParams& p = params.attention;
  const int head_size = p.cache.head_size;
  const auto head = static_cast<int>(blockIdx.x % p.heads);
  const QueryTile tile = params.tiles[blockIdx.x / p.heads];
  const int* pages = params.pages + tile.page_list;
  const int kv_head = head / p.group();
  const int keys = tile.keys;
  const int first_step = max(0, tile.first_position + 1 - p.window) / kKeys;
  const int first = 16 * gpu::warp_index();
  const int rows = tile.rows - first;
  ptx::await_predecessor();

  load_step<T, kHead>(p.cache, pages, kv_head, first_step, first_step & (all.stages - 1), keys);
  WarpAttention<T, kHead> state;
  state.load_queries(head_of(static_cast<const T*>(p.queries), p, tile.first_row + first, head), p.stride(), rows,
                     head_size);
  const int upper = gpu::lane_index() / 4;
  for (int step = first_step; step * kKeys < keys; ++step) {
    ptx::await_copies<0>();
    __syncthreads();
    const int stage = step & (all.stages - 1);
    const bool more = (step + 1) * kKeys < keys;
    if (more && all.stages == 2) load_step<T, kHead>(p.cache, pages, kv_head, step + 1, stage ^ 1, keys);
    const int first_query = tile.first_position + first - step * kKeys;
    if (rows > 0 && (first_query + 15 >= 0 || !params.causal)) {
      const int2 position{first_query + upper, first_query + upper + 8};
      const int left = keys - step * kKeys;
      const Sight sight{position, params.causal ? int2{position.x + 1, position.y + 1} : int2{left, left}};
      state.template absorb<kKeys>(p, Buffers<kHead>::at(stage, 0), Buffers<kHead>::at(stage, 1), sight, {head, head});
    }
    if (more && all.stages == 1) {
      __syncthreads();
      load_step<T, kHead>(p.cache, pages, kv_head, step + 1, 0, keys);
    }
  }

  const float2 weight = state.total_weight();
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    if (upper + 8 * lower >= rows) break;
    const int row = tile.first_row + first + upper + 8 * lower;
    const float share = ptx::fast_reciprocal(lower != 0 ? weight.y : weight.x);
    T* output = head_of(static_cast<T*>(p.output), p, row, head);
#pragma unroll
    for (int i = 0; i < kHead / 8; ++i) {
      const float4 piece = state.output[i] * share;
      const int column = 8 * i + gpu::lane_index() % 4 * 2;
      if (column < head_size) store2(output + column, lower != 0 ? piece.z : piece.x, lower != 0 ? piece.w : piece.y);
    }
    if (head == 0) clear_padding<T>(p, row, gpu::lane_index() % 4, 4);
  }
}

}  // namespace

void prompt_attention(const gpu::Queue& queue, Format format, const PromptAttentionParams& params) {
  with_half_type(format, [&](auto type) {
    with_head_capacity(params.attention.cache.head_size, [&](auto capacity) {
      constexpr int kHead = decltype(capacity)::value;
      constexpr int kStageBytes = 2 * Buffers<kHead>::kPartBytes;
      const int stages = 2 * kStageBytes <= queue.limits.shared_bytes ? 2 : 1;
      gpu::launch("mma::prompt_attention", prompt_attention_kernel<decltype(type), kHead>,
                  {dim3(params.tile_count * params.attention.heads), kThreads, stages * kStageBytes}, queue,
                  Params{params, stages});
    });
  });
}

}  // namespace unspool::cuda::mma
