// Sorts tokens by expert for a grouped product, and sums each token's results afterwards.

#include "backend/cuda/kernels/experts/kernels.h"
#include "backend/cuda/kernels/experts/router.cuh"
#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kRouteWarps = 8;
constexpr int kRouteThreads = kRouteWarps * gpu::kWarpSize;
constexpr int kCopyThreads = 128;

struct RouteParams {
  ExpertsParams experts;
  int tile_rows;
  int tile_count;
};

struct ScanScratch {
  int rows[kRouteWarps];
  int tiles[kRouteWarps];
};

/// Turns the counts into offsets and tiles, and leaves them zero.
__device__ __forceinline__ void list_tiles(const RouteParams& params) {
  constexpr int kEach = divide_up(kMaxExperts + 1, kRouteThreads);
  const ExpertsParams& p = params.experts;
  const int groups = p.gate_up.count();
  const int first = gpu::thread_index() * kEach;
  int counts[kEach];
  int own_rows = 0;
  int own_tiles = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    counts[i] = first + i < groups ? ptx::load_coherent(p.scratch.counts + first + i) : 0;
    own_rows += counts[i];
    own_tiles += divide_up(counts[i], params.tile_rows);
  }
  auto& scratch = *reinterpret_cast<ScanScratch*>(ptx::shared_memory());
  const auto rows = gpu::block_exclusive_scan(own_rows, 0, gpu::Sum{}, scratch.rows);
  const auto tiles = gpu::block_exclusive_scan(own_tiles, 0, gpu::Sum{}, scratch.tiles);
  int row = rows.exclusive;
  int tile = tiles.exclusive;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (first + i >= groups) break;
    p.scratch.counts[first + i] = 0;
    p.offsets[first + i] = row;
#pragma unroll 1
    for (int done = 0; done < counts[i]; done += params.tile_rows) {
      p.scratch.tiles[tile++] = {first + i, row + done, min(params.tile_rows, counts[i] - done)};
    }
    row += counts[i];
  }
  if (gpu::thread_index() == 0) p.offsets[groups] = rows.total;
#pragma unroll 1
  for (tile = tiles.total + gpu::thread_index(); tile < params.tile_count; tile += kRouteThreads) {
    p.scratch.tiles[tile] = {};
  }
}

/// Chooses each token's experts, and gives each pair a place among its expert's rows.
///
/// A warp takes one token. Places come from atomic counters, in any order: a row's product does not depend on its
/// place. The last block to arrive lists the tiles. Latency is the limit.
__global__ void __launch_bounds__(kRouteThreads) route_kernel(RouteParams params) {
  ptx::release_successor();
  const ExpertsParams& p = params.experts;
  const int row = static_cast<int>(blockIdx.x) * kRouteWarps + gpu::warp_index();
  const bool is_real = row < p.rows && p.row_inputs[row].page >= 0;
  ptx::await_predecessor();
  if (is_real) {
    const Router::Choice choice = Router(p.router, row).choose();
    if (gpu::lane_index() < p.router.slots) {
      row_of(p.scratch.pairs, row, p.router.slots)[gpu::lane_index()] = {
          choice.expert, atomicAdd(p.scratch.counts + choice.expert, 1), choice.weight};
    }
  }
  if (gpu::arrive_last(p.scratch.counts + p.gate_up.count(), static_cast<int>(gridDim.x))) list_tiles(params);
}

struct SortedRow {
  int row;
  float weight;
};

/// Gives lane i the sorted row of a token's slot i.
__device__ __forceinline__ SortedRow find_slots(const ExpertsParams& p, int token) {
  const Pair pair = row_of(p.scratch.pairs, token, p.router.slots)[min(gpu::lane_index(), p.router.slots - 1)];
  return {p.offsets[pair.expert] + pair.rank, pair.weight};
}

/// Copies each token's input to the sorted row of each of its slots.
///
/// Block (x, y) takes 2 KB of token x, and a thread 16 bytes. Threads do not synchronise. Memory bandwidth is the
/// limit.
template <int kValueBytes>
__global__ void __launch_bounds__(kCopyThreads) gather_kernel(ExpertsParams p) {
  ptx::release_successor();
  const auto token = static_cast<int>(blockIdx.x);
  const int chunks = p.gate_up.all.columns * kValueBytes / 16;
  const int chunk = static_cast<int>(blockIdx.y) * kCopyThreads + gpu::thread_index();
  const bool is_real = p.row_inputs[token].page >= 0;
  ptx::await_predecessor();
  if (!is_real) return;
  const uint4 values = row_of(static_cast<const uint4*>(p.input), token, chunks)[min(chunk, chunks - 1)];
  const int own = find_slots(p, token).row;
#pragma unroll 1
  for (int slot = 0; slot < p.router.slots; ++slot) {
    const int row = gpu::value_of_lane(own, slot);
    if (chunk < chunks) row_of(static_cast<uint4*>(p.scratch.outer), row, chunks)[chunk] = values;
  }
}

/// Adds a token's weighted results in the order of its slots, and then the residual.
///
/// Block (x, y) takes 1,024 columns of token x, and a thread eight of them, with four slots' loads in flight. Threads
/// do not synchronise. Memory bandwidth is the limit.
template <class A>
__global__ void __launch_bounds__(kCopyThreads) combine_kernel(ExpertsParams p) {
  constexpr int kInFlight = 4;
  ptx::release_successor();
  const auto token = static_cast<int>(blockIdx.x);
  const int width = p.down.rows_each;
  const int wanted = (static_cast<int>(blockIdx.y) * kCopyThreads + gpu::thread_index()) * 8;
  const int column = min(wanted, width - 8);
  const bool is_real = p.row_inputs[token].page >= 0;
  ptx::await_predecessor();
  if (!is_real) return;
  const SortedRow own = find_slots(p, token);
  const float* addend = p.addend != nullptr ? row_of(p.addend, token, width) + column : nullptr;
  const Chunk<float> addends = addend != nullptr ? Chunk<float>::of_input(addend) : Chunk<float>{};
  float4 sums[2] = {};
#pragma unroll 1
  for (int first = 0; first < p.router.slots; first += kInFlight) {
    Chunk<A> results[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int row = gpu::value_of_lane(own.row, first + i);
      results[i] = Chunk<A>::of_input(row_of(static_cast<const A*>(p.scratch.outer), row, width) + column);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float weight = gpu::value_of_lane(own.weight, first + i);
      if (first + i >= p.router.slots) continue;
      sums[0] = add_scaled(sums[0], results[i].half(0), weight);
      sums[1] = add_scaled(sums[1], results[i].half(1), weight);
    }
  }
  if (wanted >= width) return;
  store4(row_of(p.output, token, width) + column, add_scaled(addends.half(0), sums[0], p.scale));
  store4(row_of(p.output, token, width) + column + 4, add_scaled(addends.half(1), sums[1], p.scale));
}

}  // namespace

void route(const gpu::Queue& queue, const ExpertsParams& params, int tile_rows) {
  const int tiles = most_group_tiles(params.gate_up.count(), params.rows * params.router.slots, tile_rows);
  gpu::launch("route", route_kernel, {dim3(divide_up(params.rows, kRouteWarps)), kRouteThreads, sizeof(ScanScratch)},
              queue, RouteParams{params, tile_rows, tiles});
}

void gather_pairs(const gpu::Queue& queue, Format activations, const ExpertsParams& params) {
  const dim3 blocks(params.rows, divide_up(params.gate_up.all.columns * bytes_of(activations), 16 * kCopyThreads));
  gpu::launch("gather_pairs", bytes_of(activations) == 2 ? gather_kernel<2> : gather_kernel<4>, {blocks, kCopyThreads},
              queue, params);
}

void combine_pairs(const gpu::Queue& queue, Format activations, const ExpertsParams& params) {
  const dim3 blocks(params.rows, divide_up(params.down.rows_each, 8 * kCopyThreads));
  with_type(activations, [&](auto type) {
    gpu::launch("combine_pairs", combine_kernel<decltype(type)>, {blocks, kCopyThreads}, queue, params);
  });
}

}  // namespace unspool::cuda
