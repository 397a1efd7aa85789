// Attention on tensor cores for heads that do not fit in one warp's registers, and for latents.

#include <algorithm>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/warp_attention.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

constexpr int kQueries = 16;
/// A team of warps has 16 queries, and each of its warps a quarter of their columns.
constexpr int kTeamWarps = 4;
constexpr int kTeamThreads = kTeamWarps * gpu::kWarpSize;
constexpr int kColumns = kMaxWideKeySize / kTeamWarps;
constexpr int kPrefillTeams = 2;
constexpr int kStride = kTokenBytes<kMaxWideKeySize>;
constexpr int kPartBytes = kPageTokens * kStride;
/// A warp's share of the scores of a page: two pieces for each lane.
constexpr int kScoreBytes = 2 * gpu::kWarpSize * sizeof(float4);
/// A query's result in decode: its values, peak and weight.
constexpr int kResultFloats = kMaxWideValueSize + 4;

template <class T>
using State = WarpAttention<T, kColumns, kStride>;

/// Shared memory holds the stages, each a page of keys and one of values unless those are latents, and then the scores.
struct Ring {
  Ring(const gpu::Queue& queue, const KvCacheLayer& cache, int teams)
      : stage_bytes((cache.latent_size > 0 ? 1 : 2) * kPartBytes),
        stages(2 * stage_bytes + teams * kTeamWarps * kScoreBytes <= queue.limits.shared_bytes ? 2 : 1),
        bytes(stages * stage_bytes + teams * kTeamWarps * kScoreBytes) {}

  int stage_bytes;
  int stages;
  int bytes;
};

template <class Work>
struct Params {
  Work work;
  Ring ring;
};

/// The keys that a block walks over, a page at a time.
struct Keys {
  const int* pages;
  int kv_head;
  int first_page;
  int end;
};

__device__ int first_column() { return gpu::warp_index() % kTeamWarps * kColumns; }

/// Starts the block's copy of a page. What lies past the last key or column becomes zero, as in load_page().
template <class T, int kThreads>
__device__ __forceinline__ void load_wide_page(const KvCacheLayer& cache, const Keys& keys, int index,
                                               ptx::SharedAddress to) {
  constexpr int kChunks = kMaxWideKeySize / 8;
  constexpr int kLanes = kThreads / kPageTokens;
  const int token = gpu::thread_index() / kLanes;
  const bool is_written = index * kPageTokens + token < keys.end;
  const T* from = row_of(cache.tokens<T>(keys.pages[index], keys.kv_head, 0), token, cache.head_size);
#pragma unroll 1
  for (int part = 0; part < (cache.latent_size > 0 ? 1 : 2); ++part) {
#pragma unroll
    for (int first = 0; first < kChunks; first += kLanes) {
      const int column = (first + gpu::thread_index() % kLanes) * 8;
      if (column >= kMaxWideKeySize) break;
      ptx::copy_async(to + part * kPartBytes + token * kStride + column * 2,
                      row_of(from, part * kPageTokens, cache.head_size) + min(column, cache.head_size - 8),
                      is_written && column < cache.head_size);
    }
  }
  ptx::commit_copies();
}

/// The online softmax over all the keys. Each warp scores its own columns, and the team adds those scores in order
/// through shared memory, so that its warps all find the same weights. sight_from(key) is as for absorb().
template <class T, int kThreads, class SightFrom>
__device__ __forceinline__ void walk(const AttentionParams& p, const Ring& ring, const Keys& keys, int2 heads,
                                     SightFrom sight_from, State<T>& state) {
  const auto stage_of = [&](int page) { return ptx::shared_base() + (page & (ring.stages - 1)) * ring.stage_bytes; };
  const auto scores_of = [&](int warp) {
    return reinterpret_cast<float4*>(row_of(ptx::shared_memory() + ring.stages * ring.stage_bytes, warp, kScoreBytes)) +
           gpu::lane_index();
  };
  const int team_start = gpu::warp_index() / kTeamWarps * kTeamWarps;
  const bool has_columns = first_column() < p.cache.head_size;
  load_wide_page<T, kThreads>(p.cache, keys, keys.first_page, stage_of(keys.first_page));
#pragma unroll 1
  for (int page = keys.first_page; page * kPageTokens < keys.end; ++page) {
    const bool more = (page + 1) * kPageTokens < keys.end;
    ptx::await_copies<0>();
    __syncthreads();
    if (more && ring.stages == 2) load_wide_page<T, kThreads>(p.cache, keys, page + 1, stage_of(page + 1));
    const ptx::SharedAddress own = stage_of(page) + first_column() * 2;
    float4 scores[2] = {};
    if (has_columns) state.score(own, scores);
    scores_of(gpu::warp_index())[0] = scores[0];
    scores_of(gpu::warp_index())[gpu::kWarpSize] = scores[1];
    __syncthreads();
    if (has_columns) {
#pragma unroll
      for (int piece = 0; piece < 2; ++piece) {
        scores[piece] = {};
#pragma unroll
        for (int warp = 0; warp < kTeamWarps; ++warp) {
          scores[piece] = scores[piece] + scores_of(team_start + warp)[piece * gpu::kWarpSize];
        }
      }
      state.weigh(p, scores, sight_from(page * kPageTokens), heads);
      state.accumulate(scores, own + ring.stage_bytes - kPartBytes);
    }
    if (more && ring.stages == 1) {
      __syncthreads();
      load_wide_page<T, kThreads>(p.cache, keys, page + 1, stage_of(page + 1));
    }
  }
}

/// Calls store(column, first, second) for each pair of columns that this lane has of its upper or its lower query.
template <class T, class Store>
__device__ __forceinline__ void for_each_output(const AttentionParams& p, const State<T>& state, bool lower,
                                                Store store) {
#pragma unroll
  for (int i = 0; i < kColumns / 8; ++i) {
    const int column = first_column() + 8 * i + gpu::lane_index() % 4 * 2;
    const float4 piece = state.output[i];
    if (column < p.cache.value_size()) store(column, lower ? piece.z : piece.x, lower ? piece.w : piece.y);
  }
}

/// Flash attention for prefill, with wide heads.
///
/// A block takes 32 queries of one head, in two teams of four warps. It walks over the keys a page at a time, through
/// a double buffer where there is room, with two barriers a page. Reading the keys from the L2 cache is the limit.
template <class T>
__global__ void __launch_bounds__(kPrefillTeams* kTeamThreads, 1)
    wide_prefill_kernel(Params<PrefillAttentionParams> params) {
  constexpr int kBlockRows = kPrefillTeams * kQueries;
  constexpr int kBlocksInTile = QueryTile::kMaxRows / kBlockRows;
  ptx::require_mma<T>();
  ptx::release_successor();
  const PrefillAttentionParams& work = params.work;
  const AttentionParams& p = work.attention;
  const auto head = static_cast<int>(blockIdx.x % p.heads);
  const auto piece = static_cast<int>(blockIdx.x / p.heads);
  const QueryTile tile = work.tiles[piece / kBlocksInTile];
  const int first = piece % kBlocksInTile * kBlockRows;
  const int team_first = first + gpu::warp_index() / kTeamWarps * kQueries;
  const Keys keys{work.pages + tile.page_list, head / p.group(),
                  max(0, tile.first_position + first + 1 - p.window) / kPageTokens,
                  work.causal ? min(tile.keys, tile.first_position + first + kBlockRows) : tile.keys};
  ptx::await_predecessor();
  if (first >= tile.rows) return;

  State<T> state;
  state.load_queries(head_of(static_cast<const T*>(p.queries), p, tile.first_row + team_first, head) + first_column(),
                     p.stride(), tile.rows - team_first, p.cache.head_size - first_column());
  const int upper = team_first + gpu::lane_index() / 4;
  const auto sight_from = [&](int key) {
    const int own = tile.first_position + upper - key;
    return Sight{{own, own + 8}, work.causal ? int2{own + 1, own + 9} : int2{keys.end - key, keys.end - key}};
  };
  walk<T, kPrefillTeams * kTeamThreads>(p, params.ring, keys, {head, head}, sight_from, state);

  const float2 weight = state.total_weight();
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    if (upper + 8 * lower >= tile.rows) break;
    const int row = tile.first_row + upper + 8 * lower;
    const float share =
        final_share(p, head, lower != 0 ? state.peak.y : state.peak.x, lower != 0 ? weight.y : weight.x);
    T* output = output_head<T>(p, row, head);
    for_each_output(p, state, lower != 0,
                    [&](int column, float one, float two) { store2(output + column, one * share, two * share); });
    if (head == 0 && first_column() == 0) clear_padding<T>(p, row, gpu::lane_index() % 4, 4);
  }
}

/// Split-KV flash attention for decode, with wide heads.
///
/// A block is one team, and takes one split of a token's keys for up to 16 query heads. It walks over the split as the
/// prefill kernel does, and the last block to arrive at an atomic counter merges the splits. The latency of each page's
/// load is the limit.
template <class T>
__global__ void __launch_bounds__(kTeamThreads) wide_decode_kernel(Params<DecodeAttentionParams> params) {
  ptx::require_mma<T>();
  ptx::release_successor();
  const AttentionParams& p = params.work.attention;
  const SplitJob<kQueries> job(params.work);
  const Keys keys{job.split->pages, job.kv_head, max(0, job.position + 1 - p.window) / kPageTokens, job.keys};
  ptx::await_predecessor();
  if (job.keys == 0) return;

  State<T> state;
  state.load_queries(head_of(static_cast<const T*>(p.queries), p, job.first_row, job.first_head) + first_column(),
                     job.across_rows != 0 ? p.stride() : p.cache.head_size, job.queries,
                     p.cache.head_size - first_column());
  const int upper = gpu::lane_index() / 4;
  const int2 heads{job.head(min(upper, job.queries - 1)), job.head(min(upper + 8, job.queries - 1))};
  walk<T, kTeamThreads>(
      p, params.ring, keys, heads, [&](int key) { return job.sight_from(key); }, state);

  const auto result_of = [](int /*part*/, int query) {
    return row_of(reinterpret_cast<float*>(ptx::shared_memory()), query, kResultFloats);
  };
  const float2 weight = state.total_weight();
  // The results replace the stages.
  __syncthreads();
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    float* result = result_of(0, upper + 8 * lower);
    for_each_output(p, state, lower != 0, [&](int column, float one, float two) { store2(result + column, one, two); });
    if (first_column() == 0 && gpu::lane_index() % 4 == 0) {
      store2(result + kMaxWideValueSize, lower != 0 ? state.peak.y : state.peak.x, lower != 0 ? weight.y : weight.x);
    }
  }
  job.finish<T, kMaxWideValueSize>(params.work, 1, result_of);
}

}  // namespace

void wide_prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  const Ring ring(queue, params.attention.cache, kPrefillTeams);
  const dim3 blocks(params.tile_count * params.attention.heads * (QueryTile::kMaxRows / kQueries / kPrefillTeams));
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::wide_prefill_attention", wide_prefill_kernel<decltype(type)>,
                {blocks, kPrefillTeams * kTeamThreads, ring.bytes}, queue,
                Params<PrefillAttentionParams>{params, ring});
  });
}

void wide_decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params) {
  const Ring ring(queue, params.attention.cache, 1);
  const int bytes = std::max<int>(ring.bytes, kQueries * kResultFloats * sizeof(float));
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::wide_decode_attention", wide_decode_kernel<decltype(type)>,
                {SplitJob<kQueries>::grid(params), kTeamThreads, bytes}, queue,
                Params<DecodeAttentionParams>{params, ring});
  });
}

}  // namespace unspool::cuda::mma
