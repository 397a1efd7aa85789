#pragma once

// Hopper's product for tens of rows, and for any number with a quantised weight. The weight is the tensor cores' first
// operand, which may come from registers, and the rows are their second, which may be narrow.

#include <algorithm>

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/mma/slice_totals.cuh"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "backend/cuda/kernels/wgmma/operand_maps.cuh"
#include "unspool/gpu/gemm/stage_ring.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::wgmma {

using gpu::wgmma::kGroupThreads;
using gpu::wgmma::Ring;

inline constexpr int kMostSkinnyThreads = 2 * kGroupThreads + 2 * gpu::kWarpSize;

/// A stage has its boxes of inputs, then a box of weights for each of its steps, and then one of tails.
struct SkinnyStage {
  /// Of one box each.
  int input_bytes;
  int weight_bytes;
  /// Of one panel.
  int tail_bytes;
  /// Offsets.
  int weights;
  int weight_stride;
  int tails;
  int bytes;
};

struct SkinnyParams {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  gpu::TensorMap tails;
  LinearParams linear;
  SkinnyStage stage;
  int stages;
  int steps;
  int tile_words;
  /// Of a tile, which has a warp for each panel.
  int rows;
  int panels;
  int down;
  int across;
  int slices;
};

/// One of a launch's tiles. Neighbours read the same weights, which then come from memory once.
struct SkinnyTile {
  __device__ SkinnyTile(const SkinnyParams& p, unsigned index)
      : row(static_cast<int>(index % p.down) * p.rows),
        panel(static_cast<int>(index / p.down % p.across) * p.panels),
        slice(static_cast<int>(index / p.down / p.across)) {}

  /// Calls visit(first step, end) for each range of K that is summed without a pause. A stage ends where one does.
  template <class Visit>
  __device__ __forceinline__ void for_each_run(const SkinnyParams& p, Visit visit) const {
    const int last = p.slices > 1 ? slice + 1 : kSlices;
    int step = slice_start(slice, p.steps);
#pragma unroll 1
    for (int next = row < p.linear.sliced_rows ? 1 : last; next <= last; ++next) {
      const int end = slice_start(next, p.steps);
      if (end > step) visit(step, end);
      step = end;
    }
  }

  int row;
  int panel;
  int slice;
};

template <class Visit>
__device__ __forceinline__ void for_each_tile(const SkinnyParams& p, Visit visit) {
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < static_cast<unsigned>(p.down * p.across * p.slices); index += gridDim.x) {
    visit(SkinnyTile(p, index));
  }
}

/// A producer's whole work: load(tile, first step, steps) for each stage, once it is free. A thread alone takes tens of
/// cycles for each instruction that waits for another, so this loop must stay short.
template <int kSteps, class Load>
__device__ __forceinline__ void feed_ring(const SkinnyParams& p, Ring& ring, Load load) {
  for_each_tile(p, [&](const SkinnyTile& tile) {
    tile.for_each_run(p, [&](int first, int end) {
#pragma unroll 1
      for (int step = first; step < end; step += kSteps, ring.advance()) {
        ring.await_free();
        load(tile, step, kSteps == 1 ? 1 : min(kSteps, end - step));
      }
    });
  });
}

/// It needs nothing of the previous kernel, so it fills the ring while that still runs.
template <int kSteps, class Weights>
__device__ __forceinline__ void feed_weights(const SkinnyParams& p, Ring& ring) {
  constexpr bool kHasTails = Weights::kIsQuantised;
  const SkinnyStage& stage = p.stage;
  const TileLayout& layout = p.linear.weight.tiles;
  feed_ring<kSteps>(p, ring, [&](const SkinnyTile& tile, int step, int real_steps) {
    // An FP8 stage is multiplied whole, and a step past the last comes as zeros.
    const int steps = Weights::kIsFp8 ? kSteps : real_steps;
    ptx::arrive_and_expect(ring.full(), steps * stage.weight_bytes + (kHasTails ? p.panels * stage.tail_bytes : 0));
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (i > 0 && i >= steps) break;
      ptx::load_box(ring.stage() + stage.weights + i * stage.weight_stride, p.weight,
                    {(step + i) * p.tile_words, tile.panel, 0}, ring.full());
    }
    if (!kHasTails || stage.tail_bytes == 0) return;
    ptx::load_box(ring.stage() + stage.tails, p.tails,
                  {(step >> layout.block_shift) * (layout.tail_bytes / kWordBytes), tile.panel, 0}, ring.full());
  });
}

/// A box holds kBoxSteps steps, which is 2 for FP8.
template <int kSteps, int kBoxSteps>
__device__ __forceinline__ void feed_inputs(const SkinnyParams& p, Ring& ring) {
  ptx::prefetch_map(p.input);
  ptx::await_predecessor();
  feed_ring<kSteps>(p, ring, [&](const SkinnyTile& tile, int step, int steps) {
    const int boxes = kBoxSteps > 1 ? kSteps / kBoxSteps : steps;
    ptx::arrive_and_expect(ring.full(), boxes * p.stage.input_bytes);
#pragma unroll
    for (int i = 0; i < kSteps / kBoxSteps; ++i) {
      if (i > 0 && i >= boxes) break;
      ptx::load_box(ring.stage() + i * p.stage.input_bytes, p.input,
                    {step * (gpu::kTileDepth / kBoxSteps) + i * gpu::kTileDepth, tile.row, 0}, ring.full());
    }
  });
}

/// Transposes a piece among four lanes, so that each has four consecutive columns of one row.
__device__ __forceinline__ float4 gather_columns(float4 piece) {
  const auto trade = [](float& low, float& high, int mask) {
    const bool is_high = (gpu::lane_index() & mask) != 0;
    const float taken = __uint_as_float(ptx::shuffle_xor(__float_as_uint(is_high ? low : high), mask));
    low = is_high ? taken : low;
    high = is_high ? high : taken;
  };
  trade(piece.x, piece.y, 4);
  trade(piece.z, piece.w, 4);
  trade(piece.x, piece.z, 8);
  trade(piece.y, piece.w, 8);
  return piece;
}

/// A warp's epilogue for its panel.
template <class T, int kPieces>
__device__ __forceinline__ void finish_panel(const SkinnyParams& p, const SkinnyTile& tile, float4 (&sums)[kPieces]) {
  const int lane = gpu::lane_index();
  const Epilogue<T> epilogue(p.linear.output,
                             (tile.panel + gpu::warp_index()) * PackedMatrix::kPanelRows + (lane & 8) + lane / 16 * 4);
  const int first = tile.slice * p.linear.rows + tile.row;
  const int end = first + min(p.linear.rows - tile.row, p.rows);
  const int own = lane % 4 * 2 + lane / 4 % 2;
  typename Epilogue<T>::RowOperands operands[kPieces];
#pragma unroll
  for (int i = 0; i < kPieces; ++i) operands[i] = epilogue.load(min(first + own + 8 * i, end - 1));
#pragma unroll
  for (int i = 0; i < kPieces; ++i) sums[i] = gather_columns(sums[i]);
    // The stores have many branches, so they are compiled once, and the registers move past them.
#pragma unroll 1
  for (int row = first; row < end; row += 16) {
    if (row + own < end) epilogue.store(row + own, sums[0], operands[0]);
    if (row + own + 8 < end) epilogue.store(row + own + 8, sums[1], operands[1]);
    ptx::sync_warp();
#pragma unroll
    for (int i = 2; i < kPieces; ++i) {
      sums[i - 2] = sums[i];
      operands[i - 2] = operands[i];
    }
  }
}

/// Persistent, warp-specialised product: input * weight^T and its epilogue.
///
/// A block makes one tile after another, of up to kRows rows and of 64 columns for each of its one or two warpgroups.
/// Two further warps feed a ring of stages by TMA, one with weights and one with inputs, and all synchronise on its
/// barriers. Weights::multiply() adds a run of steps to the sums. Memory bandwidth is the limit, or for many rows of a
/// weight that must be dequantised the tensor cores.
template <class T, int kRows, class Weights>
__global__ void __launch_bounds__(kMostSkinnyThreads, kRows <= Weights::kMostRowsInPair ? 2 : 1)
    skinny_linear_kernel(const UNSPOOL_GRID_CONSTANT SkinnyParams p) {
  constexpr int kPieces = kRows / 8;
  constexpr int kSteps = Weights::template kSteps<kRows>;
  ptx::release_successor();
  // The products read kRows rows even where a stage has fewer, so the stages come last.
  const ptx::SharedAddress barriers = ptx::shared_base();
  const ptx::SharedAddress first_stage = (barriers + p.stages * Ring::kBarrierBytes + gpu::wgmma::kAlignment - 1) /
                                         gpu::wgmma::kAlignment * gpu::wgmma::kAlignment;
  Ring ring(first_stage, p.stage.bytes, p.stages, barriers);
  if (gpu::thread_index() == 0) {
    ptx::prefetch_map(p.weight);
    ring.init(2, p.panels);
  }
  ptx::publish_barriers();
  const int warp = gpu::wgmma::uniform_warp_index();
  if (warp >= p.panels) {
    if (!ptx::elect_one()) return;
    if (warp == p.panels) return feed_weights<kSteps, Weights>(p, ring);
    return feed_inputs < kSteps, Weights::kIsFp8 ? 2 : 1 > (p, ring);
  }

  ptx::await_predecessor();
  for_each_tile(p, [&](const SkinnyTile& tile) {
    float4 sums[kPieces] = {};
    if constexpr (Weights::kIsFp8) {
      Weights::multiply(p, tile, ring, warp, sums);
    } else {
      const int sliced_rows = p.linear.sliced_rows - tile.row - gpu::lane_index() % 4 * 2;
      float4 totals[kPieces] = {};
      tile.for_each_run(p, [&](int first, int end) {
        Weights::template multiply<T>(p, ring, warp, first, end, sums);
#pragma unroll
        for (int i = 0; i < kPieces; ++i) close_slice_of_columns(sums[i], totals[i], sliced_rows - 8 * i);
      });
#pragma unroll
      for (int i = 0; i < kPieces; ++i) sums[i] = (totals[i] + sums[i]) * Weights::template kUnit<T>;
    }
    if (tile.panel + warp < p.linear.weight.panels()) finish_panel<T>(p, tile, sums);
  });
}

inline SkinnyStage stage_of(const PackedMatrix& weight, int steps, int input_boxes, int rows, int panels) {
  const TileLayout& layout = weight.tiles;
  // A stage may start anywhere in a block, but no box of inputs spans two.
  const int blocks = std::min(weight.blocks(), 1 + divide_up(input_boxes - 1, 1 << layout.block_shift));
  SkinnyStage stage{rows * gpu::kTileRowBytes, panels * tile_bytes_of(weight), blocks * layout.tail_bytes};
  stage.weights = input_boxes * stage.input_bytes;
  stage.weight_stride = divide_up(stage.weight_bytes, 128) * 128;
  stage.tails = stage.weights + steps * stage.weight_stride;
  stage.bytes = divide_up(stage.tails + panels * stage.tail_bytes, gpu::wgmma::kAlignment) * gpu::wgmma::kAlignment;
  return stage;
}

template <class T, int kRows, class Weights>
void launch_skinny_tiles(const gpu::Queue& queue, const LinearParams& p, const Tiling& tiling) {
  constexpr int kSteps = Weights::template kSteps<kRows>;
  const int down = divide_up(p.rows, kRows);
  const int rows = divide_up(p.rows, 8 * down) * 8;
  const int panels = tiling.columns / PackedMatrix::kPanelRows;
  const int across = divide_up(p.weight.panels(), panels);
  const SkinnyStage stage = stage_of(p.weight, kSteps, kSteps / (Weights::kIsFp8 ? 2 : 1), rows, panels);
  // The barriers, the gap that aligns the stages, and what is read past the last stage's rows.
  const int other_bytes =
      2 * gpu::wgmma::kAlignment + std::max(0, (kRows - rows) * gpu::kTileRowBytes - kSteps * stage.weight_bytes);
  const int tiles = down * across * tiling.slices;
  const int room = queue.limits.multiprocessors * tiling.sharing;
  // Where small blocks make under two rounds, the card deals them out more evenly than a fixed order would.
  const int blocks = tiling.sharing > 2 && tiling.slices == 1 && tiles < 2 * room ? tiles : std::min(tiles, room);
  const int wanted =
      divide_up(tiles, blocks) * (divide_up(p.weight.steps(), tiling.slices * kSteps) + kSlices / tiling.slices);
  const int stages = std::max(2, std::min({(tiling.shared_bytes - other_bytes) / stage.bytes, wanted, 32}));
  const void* input = Weights::kIsFp8 ? Fp8Inputs::in_scratch(p).codes : p.input;
  const SkinnyParams params{map_rows(input, p.rows, std::int64_t{p.weight.columns} * (Weights::kIsFp8 ? 1 : 2), rows),
                            map_tiles(p.weight, panels),
                            map_tails(p.weight, stage.tail_bytes, panels),
                            p,
                            stage,
                            stages,
                            p.weight.steps(),
                            tile_bytes_of(p.weight) / kWordBytes,
                            rows,
                            panels,
                            down,
                            across,
                            tiling.slices};
  gpu::launch("wgmma::skinny_linear", skinny_linear_kernel<T, kRows, Weights>,
              {dim3(blocks), (panels + 2) * gpu::kWarpSize, other_bytes + stages * stage.bytes}, queue, params);
}

template <class T, class Weights>
void launch_skinny(const gpu::Queue& queue, const LinearParams& params, const Tiling& tiling) {
  const auto launch = tiling.rows == 16   ? launch_skinny_tiles<T, 16, Weights>
                      : tiling.rows == 32 ? launch_skinny_tiles<T, 32, Weights>
                                          : launch_skinny_tiles<T, 64, Weights>;
  launch(queue, params, tiling);
}

}  // namespace unspool::cuda::wgmma
