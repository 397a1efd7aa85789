// A prompt's causal attention on Hopper, in the manner of FlashAttention 3.

#include <algorithm>
#include <limits>

#include "backend/cuda/kernels/mma/prefill_job.cuh"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "unspool/gpu/gemm/stage_ring.cuh"
#include "unspool/gpu/gemm/tile.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::wgmma {
namespace {

using gpu::wgmma::arrive_as_warp;
using gpu::wgmma::kGroupThreads;
using gpu::wgmma::Ring;

constexpr int kThreads = 3 * kGroupThreads;
constexpr int kProducers = 4;
constexpr int kConsumerWarps = 8;
constexpr int kGroupRows = 64;
constexpr int kBoxBytes = kGroupRows * gpu::kTileRowBytes;
static_assert(QueryTile::kMaxRows == 2 * kGroupRows);

/// Shared memory holds a tile's queries, a ring whose stages each have a step's keys or its values, and the barriers.
/// All lie in boxes of 64 columns: queries and keys as [box][row], and values as [64 keys][box][key].
template <int kHead>
struct Shape {
  static constexpr int kKeys = kHead <= 128 ? 128 : 64;
  static constexpr int kBoxes = kHead / gpu::kTileDepth;
  static constexpr int kQueryBytes = 2 * kBoxes * kBoxBytes;
  static constexpr int kStageBytes = kBoxes * kKeys * gpu::kTileRowBytes;
  static constexpr int kStages = 5;
  static constexpr int kBarriers = kQueryBytes + kStages * kStageBytes;
  static constexpr int kSharedBytes = kBarriers + (kStages + 2) * Ring::kBarrierBytes + gpu::wgmma::kAlignment;

  using Job = mma::PrefillJob<kKeys>;
};

struct Params {
  gpu::TensorMap queries;
  /// A box is 16 tokens, from any token of the layer, which z counts. Its y ends at 16.
  gpu::TensorMap cache;
  PrefillAttentionParams prefill;
};

/// Calls visit(tile, head) for the block's work. The list has the longest first, and is dealt out to and fro.
template <class Visit>
__device__ __forceinline__ void for_each_tile(const PrefillAttentionParams& all, Visit visit) {
  const auto blocks = static_cast<int>(gridDim.x);
  const int heads = all.attention.heads;
#pragma unroll 1
  for (int first = 0, place = static_cast<int>(blockIdx.x); first + place < all.tile_count * heads;
       first += blocks, place = blocks - 1 - place) {
    visit(all.tiles[(first + place) / heads], (first + place) % heads);
  }
}

/// A producer's work for one tile. One thread alone could not start so many small copies in time, so each of the four
/// takes a quarter of every stage's pages. The first also loads the queries.
template <int kHead>
__device__ __forceinline__ void load_tile(const Params& p, const QueryTile& tile, int head, int producer, Ring& queries,
                                          Ring& ring) {
  using S = Shape<kHead>;
  constexpr int kOwnPages = S::kKeys / kPageTokens / kProducers;
  const typename S::Job job(p.prefill, tile, head);
  const int own_key = producer * kOwnPages * kPageTokens;
  // Where the keys of the first page and of the last start, in the map's z.
  const auto places_of = [&](int step) {
    const auto place = [&](int index) {
      const int page = job.page((step * kProducers + producer) * kOwnPages + index);
      return (page * p.prefill.attention.cache.kv_heads + job.kv_head) * 2 * kPageTokens;
    };
    return int2{place(0), place(kOwnPages - 1)};
  };
  const auto load = [&](int step, int2 places, bool of_values) {
    const ptx::SharedAddress first = ring.stage() + (of_values ? own_key / kGroupRows * S::kBoxes * kBoxBytes +
                                                                     own_key % kGroupRows * gpu::kTileRowBytes
                                                               : own_key * gpu::kTileRowBytes);
    ring.await_free();
    ptx::arrive_and_expect(ring.full(), S::kStageBytes / kProducers);
#pragma unroll
    for (int i = 0; i < kOwnPages; ++i) {
      // What a page holds past the last key might be NaN, which a weight of zero would not hide. The box then starts
      // further into y, and z makes up for that, so those tokens lie beyond the tensor and come as zeros.
      const int end = step * S::kKeys + own_key + (i + 1) * kPageTokens;
      const int missing = of_values ? min(kPageTokens, max(0, end - tile.keys)) : 0;
      const int z = (i == 0 ? places.x : places.y) + (of_values ? kPageTokens - missing : 0);
#pragma unroll
      for (int box = 0; box < S::kBoxes; ++box) {
        const int row = box * (of_values ? kGroupRows : S::kKeys) + i * kPageTokens;
        ptx::load_box(first + row * gpu::kTileRowBytes, p.cache, {box * gpu::kTileDepth, missing, z}, ring.full());
      }
    }
    ring.advance();
  };

  int2 places = places_of(job.first_step);
  int2 next = places_of(job.first_step + 1);
  load(job.first_step, places, false);
  if (producer == 0) {
    queries.await_free();
    ptx::arrive_and_expect(queries.full(), S::kQueryBytes);
#pragma unroll
    for (int box = 0; box < S::kBoxes; ++box) {
      ptx::load_box(queries.stage() + box * 2 * kBoxBytes, p.queries, {box * gpu::kTileDepth, tile.first_row, head},
                    queries.full());
    }
    queries.advance();
  }
#pragma unroll 1
  for (int step = job.first_step; job.has_step(step); ++step) {
    if (job.has_step(step + 1)) load(step + 1, next, false);
    load(step, places, true);
    places = next;
    next = places_of(step + 2);
  }
}

/// Makes the two warpgroups start their products in turn, so that one's softmax runs during the other's products.
class Turns {
 public:
  __device__ explicit Turns(ptx::SharedAddress barriers, int group)
      : own_(barriers + 8 * group), other_(barriers + 8 * (1 - group)), parity_(1 - group) {}

  __device__ __forceinline__ void take() {
    ptx::await_phase(own_, parity_);
    parity_ ^= 1;
  }
  __device__ __forceinline__ void pass() const { arrive_as_warp(other_); }

 private:
  ptx::SharedAddress own_;
  ptx::SharedAddress other_;
  int parity_;
};

/// Moves on from a stage, and returns the barrier that frees it.
__device__ __forceinline__ ptx::SharedAddress leave_stage(Ring& ring) {
  const ptx::SharedAddress free = ring.free();
  ring.advance();
  return free;
}

/// These two start the products of the ring's next stage, and return leave_stage(). A descriptor counts in 16 bytes.
template <class T, int kHead, int kPieces>
__device__ __forceinline__ ptx::SharedAddress start_scores(Ring& ring, std::uint64_t queries,
                                                           float4 (&scores)[kPieces]) {
  const std::uint64_t keys = ptx::describe_operand(ring.stage());
  ring.await_full();
  ptx::begin_products();
#pragma unroll
  for (std::uint64_t i = 0; i < kHead / 16; ++i) {
    ptx::wgmma<T, false, false>(scores, queries + i / 4 * (2 * kBoxBytes / 16) + i % 4 * 2,
                                keys + i / 4 * (Shape<kHead>::kKeys * gpu::kTileRowBytes / 16) + i % 4 * 2, i > 0);
  }
  ptx::commit_products();
  return leave_stage(ring);
}

template <class T, int kHead, int kParts>
__device__ __forceinline__ ptx::SharedAddress start_output(Ring& ring, const uint4 (&weights)[kParts],
                                                           float4 (&output)[kHead / 8]) {
  const std::uint64_t values = ptx::describe_operand(ring.stage());
  ring.await_full();
  ptx::begin_products();
#pragma unroll
  for (int i = 0; i < kParts; ++i) {
    const std::uint64_t offset = i / 4 * Shape<kHead>::kBoxes * kBoxBytes + i % 4 * 16 * gpu::kTileRowBytes;
    ptx::wgmma_from_registers<T, true>(output, weights[i], values + offset / 16, true);
  }
  ptx::commit_products();
  return leave_stage(ring);
}

/// A consumer warp's 16 queries of one tile. While a step's weights meet its values, the next step's scores go through
/// the softmax.
template <class T, int kHead, class Job>
__device__ __forceinline__ void attend(const AttentionParams& p, const Job& job, int group, const Ring& queries,
                                       Ring& ring, Turns& turns) {
  constexpr int kKeys = Shape<kHead>::kKeys;
  const std::uint64_t own_queries = ptx::describe_operand(queries.stage() + group * kBoxBytes);
  const bool has_rival = job.tile.rows > kGroupRows;
  mma::WarpAttention<T, kHead> state;
  float4 scores[kKeys / 8] = {};
  uint4 weights[kKeys / 16];
  const auto round_weights = [&] {
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) weights[i] = state.operand_of(scores[2 * i], scores[2 * i + 1]);
    ptx::settle(weights);
    ptx::settle(state.output);
  };

  queries.await_full();
  const ptx::SharedAddress first_keys = start_scores<T, kHead>(ring, own_queries, scores);
  ptx::await_products<0>(scores);
  arrive_as_warp(first_keys);
  state.find_weights(p, scores, job.sight(job.first_step));
  round_weights();
#pragma unroll 1
  for (int step = job.first_step + 1; job.has_step(step); ++step) {
    if (has_rival) turns.take();
    const ptx::SharedAddress keys = start_scores<T, kHead>(ring, own_queries, scores);
    const ptx::SharedAddress values = start_output<T, kHead>(ring, weights, state.output);
    if (has_rival) turns.pass();
    ptx::await_products<1>(scores);
    arrive_as_warp(keys);
    const float2 keep = state.find_weights(p, scores, job.sight(step));
    ptx::settle(scores);
    // Early, because its branch keeps the assembler from lifting the next wait above the softmax.
    ring.await_full();
    ptx::await_products<0>(state.output);
    arrive_as_warp(values);
    state.rescale(keep);
    round_weights();
  }
  arrive_as_warp(queries.free());
  const ptx::SharedAddress last_values = start_output<T, kHead>(ring, weights, state.output);
  ptx::await_products<0>(state.output);
  arrive_as_warp(last_values);
  job.store(p, state);
}

/// The same for a warpgroup without queries.
template <class Job>
__device__ __forceinline__ void pass_by(const Job& job, const Ring& queries, Ring& ring) {
  queries.await_full();
  ptx::sync_warp();
  arrive_as_warp(queries.free());
#pragma unroll 1
  for (int part = 2 * job.first_step; job.has_step(part / 2); ++part) {
    ring.await_full();
    ptx::sync_warp();
    arrive_as_warp(leave_stage(ring));
  }
}

/// Flash attention for prefill: softmax(Q K^T) V over the paged KV cache, with an online softmax.
///
/// A block stays on its multiprocessor, and takes one tile of up to 128 queries of one head after another. One
/// warpgroup feeds a ring of keys and values by TMA, and two warpgroups each take 64 of the queries. Keys come in steps
/// of 128 (64 for the widest heads), which start at fixed positions. Tensor cores are the limit.
template <class T, int kHead>
__global__ void __launch_bounds__(kThreads, 1) attention_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  using S = Shape<kHead>;
  ptx::release_successor();
  const ptx::SharedAddress base = ptx::shared_base() + gpu::wgmma::alignment_gap();
  const ptx::SharedAddress turn_barriers = base + S::kBarriers;
  Ring queries(base, 0, 1, turn_barriers + Ring::kBarrierBytes);
  Ring ring(base + S::kQueryBytes, S::kStageBytes, S::kStages, turn_barriers + 2 * Ring::kBarrierBytes);
  if (gpu::thread_index() == 0) {
    ptx::prefetch_map(p.queries);
    ptx::prefetch_map(p.cache);
    queries.init(1, kConsumerWarps);
    ring.init(kProducers, kConsumerWarps);
    for (int group = 0; group < 2; ++group) ptx::init_barrier(turn_barriers + 8 * group, kConsumerWarps / 2);
  }
  ptx::publish_barriers();
  ptx::await_predecessor();

  const int warp = gpu::wgmma::uniform_warp_index();
  if (warp < kProducers) {
    ptx::shrink_registers<40>();
    if (!ptx::elect_one()) return;
    for_each_tile(p.prefill,
                  [&](const QueryTile& tile, int head) { load_tile<kHead>(p, tile, head, warp, queries, ring); });
  } else {
    ptx::grow_registers<232>();
    const int group = warp / 4 - 1;
    Turns turns(turn_barriers, group);
    for_each_tile(p.prefill, [&](const QueryTile& tile, int head) {
      const typename S::Job job(p.prefill, tile, head, warp - kProducers);
      if (group * kGroupRows < tile.rows) {
        attend<T, kHead>(p.prefill.attention, job, group, queries, ring, turns);
      } else {
        pass_by(job, queries, ring);
      }
      queries.advance();
    });
  }
}

}  // namespace

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params) {
  const AttentionParams& p = params.attention;
  const std::int64_t head_size = p.cache.head_size;
  const Params all{gpu::map_tensor({p.queries,
                                    2,
                                    {head_size, params.rows, p.heads},
                                    {std::int64_t{2} * p.stride(), 2 * head_size},
                                    {gpu::kTileDepth, QueryTile::kMaxRows}}),
                   gpu::map_tensor({p.cache.data,
                                    2,
                                    {head_size, kPageTokens, std::numeric_limits<int>::max()},
                                    {2 * head_size, 2 * head_size},
                                    {gpu::kTileDepth, kPageTokens}}),
                   params};
  const dim3 blocks(std::min(params.tile_count * p.heads, queue.limits.multiprocessors));
  with_half_type(format, [&](auto type) {
    with_head_capacity(p.cache.head_size, [&](auto capacity) {
      constexpr int kHead = decltype(capacity)::value;
      gpu::launch("wgmma::prefill_attention", attention_kernel<decltype(type), kHead>,
                  {blocks, kThreads, Shape<kHead>::kSharedBytes}, queue, all);
    });
  });
}

}  // namespace unspool::cuda::wgmma
