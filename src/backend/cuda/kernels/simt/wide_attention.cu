// Attention without tensor cores for heads that are too wide for a Team, and for latents.

#include "backend/cuda/kernels/attention.cuh"
#include "backend/cuda/kernels/simt/kernels.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * gpu::kWarpSize;
constexpr int kSpan = 4 * gpu::kWarpSize;
constexpr int kKeyPieces = divide_up(kMaxWideKeySize, kSpan);
constexpr int kValuePieces = kMaxWideValueSize / kSpan;
/// Keys are taken this many at a time, from a multiple of it on.
constexpr int kKeys = 4;

using Results = float[kWarps][kMaxWideValueSize + 4];

__device__ int column_of(int piece) { return piece * kSpan + 4 * gpu::lane_index(); }

/// One warp's online softmax for one query. A lane has four values in every 128.
template <class T>
struct WideQuery {
  /// Attends from `position` to the keys before `end`. Both count from the first of the pages.
  __device__ __forceinline__ void attend(const AttentionParams& p, const int* pages, int row, int head, int position,
                                         int end) {
    const KvCacheLayer& cache = p.cache;
    const auto load = [](const auto* values, int piece, int size, bool real) {
      return real && column_of(piece) < size ? load_input4(values + column_of(piece)) : float4{};
    };
    float4 query[kKeyPieces];
#pragma unroll
    for (int j = 0; j < kKeyPieces; ++j) {
      query[j] = load(head_of(static_cast<const float*>(p.queries), p, row, head), j, cache.head_size, true);
    }
    const int begin = max(0, position + 1 - p.window);
#pragma unroll 1
    for (int first = begin / kKeys * kKeys; first < end; first += kKeys) {
      const T* keys = row_of(cache.tokens<T>(pages[first / kPageTokens], head / p.group(), 0), first % kPageTokens,
                             cache.head_size);
      const T* values = row_of(keys, cache.latent_size > 0 ? 0 : kPageTokens, cache.head_size);
      const auto sees = [&](int i) { return first + i >= begin && first + i < end; };
      float scores[kKeys] = {};
      float top = peak;
#pragma unroll
      for (int i = 0; i < kKeys; ++i) {
#pragma unroll
        for (int j = 0; j < kKeyPieces; ++j) {
          scores[i] = add_dot(scores[i], query[j], load(row_of(keys, i, cache.head_size), j, cache.head_size, sees(i)));
        }
      }
#pragma unroll
      for (int i = 0; i < kKeys; ++i) {
        scores[i] = gpu::warp_reduce(scores[i], gpu::Sum{});
        if (p.bias.table != nullptr) scores[i] += bias_at(p, head, first + i - position);
        scores[i] = sees(i) ? scores[i] * (p.scale * kLog2E) : -INFINITY;
        top = fmaxf(top, scores[i]);
      }
      const float keep = ptx::fast_exp2(peak - top);
      peak = top;
      weight *= keep;
#pragma unroll
      for (float4& piece : output) piece = piece * keep;
#pragma unroll
      for (int i = 0; i < kKeys; ++i) {
        const float share = ptx::fast_exp2(scores[i] - top);
        weight += share;
#pragma unroll
        for (int j = 0; j < kValuePieces; ++j) {
          output[j] =
              add_scaled(output[j], load(row_of(values, i, cache.head_size), j, cache.value_size(), sees(i)), share);
        }
      }
    }
  }

  float4 output[kValuePieces] = {};
  float peak = -FLT_MAX;
  float weight = 0;
};

/// Attention for prefill in fp32, with wide heads.
///
/// A warp takes one query, and reads keys and values straight from the KV cache. A block's warps have neighbouring
/// tokens of one head, so most reads hit the L1 cache, and they never synchronise. Loading is the limit.
template <class T>
__global__ void __launch_bounds__(kThreads, 1) wide_prefill_kernel(PrefillAttentionParams params) {
  ptx::release_successor();
  const AttentionParams& p = params.attention;
  const auto head = static_cast<int>(blockIdx.x % p.heads);
  const QueryTile tile = params.tiles[blockIdx.x / p.heads];
  const int own = static_cast<int>(blockIdx.y) * kWarps + gpu::warp_index();
  ptx::await_predecessor();
  if (own >= tile.rows) return;

  const int row = tile.first_row + own;
  const int position = tile.first_position + own;
  WideQuery<T> state;
  state.attend(p, params.pages + tile.page_list, row, head, position, params.causal ? position + 1 : tile.keys);
  const float share = final_share(p, head, state.peak, state.weight);
#pragma unroll
  for (int j = 0; j < kValuePieces; ++j) {
    if (column_of(j) >= p.cache.value_size()) break;
    store4(output_head<float>(p, row, head) + column_of(j), state.output[j] * share);
  }
  if (head == 0) clear_padding<float>(p, row, gpu::lane_index(), gpu::kWarpSize);
}

/// Split-KV attention for decode in fp32, with wide heads.
///
/// A block takes one split of a token's keys, with a warp for each of up to eight query heads. The last block to arrive
/// at an atomic counter merges the splits. The latency of the walk over the keys is the limit.
template <class T>
__global__ void __launch_bounds__(kThreads, 1) wide_decode_kernel(DecodeAttentionParams params) {
  ptx::release_successor();
  const SplitJob<kWarps> job(params);
  ptx::await_predecessor();
  if (job.keys == 0) return;

  auto& results = *reinterpret_cast<Results*>(ptx::shared_memory());
  if (const int query = gpu::warp_index(); query < job.queries) {
    WideQuery<T> state;
    state.attend(params.attention, job.split->pages, job.row(query), job.head(query), job.position, job.keys);
#pragma unroll
    for (int j = 0; j < kValuePieces; ++j) store4(results[query] + column_of(j), state.output[j]);
    if (gpu::lane_index() == 0) store2(results[query] + kMaxWideValueSize, state.peak, state.weight);
  }
  job.finish<float, kMaxWideValueSize>(params, 1, [&](int /*part*/, int query) { return results[query]; });
}

}  // namespace

void wide_prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  const dim3 blocks(params.tile_count * params.attention.heads, QueryTile::kMaxRows / kWarps);
  with_type(format, [&](auto type) {
    gpu::launch("simt::wide_prefill_attention", wide_prefill_kernel<decltype(type)>, {blocks, kThreads}, queue, params);
  });
}

void wide_decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params) {
  with_type(format, [&](auto type) {
    gpu::launch("simt::wide_decode_attention", wide_decode_kernel<decltype(type)>,
                {SplitJob<kWarps>::grid(params), kThreads, sizeof(Results)}, queue, params);
  });
}

}  // namespace unspool::cuda::simt
