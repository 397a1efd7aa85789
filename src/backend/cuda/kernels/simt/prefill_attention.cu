// Prefill attention without tensor cores, for prompts and for an encoder's sources.

#include "backend/cuda/kernels/simt/kernels.h"
#include "backend/cuda/kernels/simt/team_attention.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

template <int kHead>
struct SharedStep {
  static constexpr int kKeys = kHead <= 128 ? 32 : 16;

  /// Keys and then values. A team's lanes read neighbouring addresses.
  float4 quarters[2][kKeys][4][Team<kHead>::kLanes];
};

template <int kHead>
constexpr int kBlockRows = Team<kHead>::kInBlock* TeamAttention<kHead>::kQueries;

/// Converts one step's keys and values to fp32 in shared memory. Each team loads one token.
template <class T, int kHead>
__device__ __forceinline__ void load_step(const KvCacheLayer& cache, const int* pages, int kv_head, int first_key,
                                          int keys, SharedStep<kHead>& shared) {
  static_assert(SharedStep<kHead>::kKeys == Team<kHead>::kInBlock);
  const int key = first_key + Team<kHead>::index();
  const int page = pages[min(key, keys - 1) / kPageTokens];
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const T* token = row_of(cache.tokens<T>(page, kv_head, part), key % kPageTokens, cache.head_size);
    const Slice slice = load_slice<kHead>(token, cache.head_size, key < keys);
#pragma unroll
    for (int j = 0; j < 4; ++j) shared.quarters[part][Team<kHead>::index()][j][Team<kHead>::lane()] = slice.quarters[j];
  }
}

/// Flash attention for prefill in fp32: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block takes up to 64 queries of one head (32 for the widest heads), two for each team of lanes (see Team). Between
/// two barriers the block loads a step of keys and values into shared memory, and every team then reads them all. Steps
/// start at fixed positions, so a result does not depend on how the prompt was chunked. The bandwidth of shared memory
/// is the limit.
template <class T, int kHead>
__global__ void __launch_bounds__(Team<kHead>::kThreads, 512 / Team<kHead>::kThreads)
    prefill_attention_kernel(PrefillAttentionParams params) {
  using Own = Team<kHead>;
  // Eight keys at once would not fit in the registers.
  using State = TeamAttention<kHead, 4>;
  constexpr int kStepKeys = SharedStep<kHead>::kKeys;
  ptx::release_successor();
  const AttentionParams& p = params.attention;
  const auto head = static_cast<int>(blockIdx.x % p.heads);
  const QueryTile tile = params.tiles[blockIdx.x / p.heads];
  const int first = static_cast<int>(blockIdx.y) * kBlockRows<kHead>;
  const int end = min(tile.rows, first + kBlockRows<kHead>);
  const int own = first + Own::index() * State::kQueries;
  const int warp_first = first + gpu::warp_index() * Own::kInWarp * State::kQueries;
  const int keys = params.causal ? tile.first_position + end : tile.keys;
  const int warp_end = params.causal ? tile.first_position + warp_first + Own::kInWarp * State::kQueries : keys;
  const int warp_keys = warp_first < end ? warp_end : 0;
  const int window_start = max(0, tile.first_position + first + 1 - p.window) / kStepKeys * kStepKeys;
  ptx::await_predecessor();
  if (first >= end) return;

  State state;
#pragma unroll
  for (int query = 0; query < State::kQueries; ++query) {
    const float* values = head_of(static_cast<const float*>(p.queries), p, tile.first_row + own + query, head);
    state.queries[query] = load_slice<kHead>(values, p.cache.head_size, own + query < end);
  }

  auto& shared = *reinterpret_cast<SharedStep<kHead>*>(ptx::shared_memory());
#pragma unroll 1
  for (int first_key = window_start; first_key < keys; first_key += kStepKeys) {
    __syncthreads();
    load_step<T>(p.cache, params.pages + tile.page_list, head / p.group(), first_key, keys, shared);
    __syncthreads();
#pragma unroll 1
    for (int key = 0; key < kStepKeys && first_key + key < warp_keys; key += State::kKeys) {
      const auto slice_of = [&](int part, int i) {
        const auto& token = shared.quarters[part][key + i];
        return Slice{{token[0][Own::lane()], token[1][Own::lane()], token[2][Own::lane()], token[3][Own::lane()]}};
      };
      const int position = tile.first_position + own - first_key - key;
      const int left = keys - first_key - key;
      const Sight sight{{position, position + 1}, params.causal ? int2{position + 1, position + 2} : int2{left, left}};
      state.absorb(
          p, [&](int i) { return slice_of(0, i); }, [&](int i) { return slice_of(1, i); }, sight, {head, head});
    }
  }

#pragma unroll
  for (int query = 0; query < State::kQueries; ++query) {
    if (own + query >= end) break;
    const int row = tile.first_row + own + query;
    const float share = final_share(p, head, state.peak[query], state.weight[query]);
    float* output = output_head<float>(p, row, head);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      if (Own::column(j) < p.cache.head_size) store4(output + Own::column(j), state.output[query].quarters[j] * share);
    }
    if (head == 0) clear_padding<float>(p, row, Own::lane(), Own::kLanes);
  }
}

}  // namespace

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  with_cache_type(format, params.attention.cache, [&](auto type) {
    with_head_capacity(params.attention.cache.head_size, [&](auto capacity) {
      constexpr int kHead = decltype(capacity)::value;
      const dim3 blocks(params.tile_count * params.attention.heads, QueryTile::kMaxRows / kBlockRows<kHead>);
      gpu::launch("simt::prefill_attention", prefill_attention_kernel<decltype(type), kHead>,
                  {blocks, Team<kHead>::kThreads, sizeof(SharedStep<kHead>)}, queue, params);
    });
  });
}

}  // namespace unspool::cuda::simt
