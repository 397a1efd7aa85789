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

inline constexpr int kMostSkinnyThreads = 2 * kGroupThreads + gpu::kWarpSize;

/// A stage has a box of inputs for each of its steps, then one of weights for each, and then one of tails.
struct SkinnyStage {
  __host__ __device__ int weights(int step) const { return steps * input_bytes + step * weight_stride; }
  __host__ __device__ int tails() const { return weights(steps); }

  int steps;
  int input_bytes;
  int weight_bytes;
  int weight_stride;
  /// Of one panel.
  int tail_bytes;
  int bytes;
};

struct SkinnyParams {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  gpu::TensorMap tails;
  LinearParams linear;
  SkinnyStage stage;
  int stages;
  int tile_bytes;
  /// Of a tile, which has a warp for each panel.
  int rows;
  int panels;
  int down;
  int across;
  int slices;
};

/// One of a launch's tiles. Neighbours read the same weights, which then come from memory once.
struct SkinnyTile {
  __device__ SkinnyTile(const SkinnyParams& p, int index)
      : row(index % p.down * p.rows),
        panel(index / p.down % p.across * p.panels),
        slice(index / p.down / p.across),
        first_step(slice_start(slice, p.linear.weight.steps())),
        runs(row < p.linear.sliced_rows ? kSlices : 1) {}

  /// A run is a range of K that is summed without a pause. It may be empty.
  __device__ int end_of_run(const SkinnyParams& p, int run) const {
    return slice_start(p.slices > 1 ? slice + 1 : runs > 1 ? run + 1 : kSlices, p.linear.weight.steps());
  }

  int row;
  int panel;
  int slice;
  int first_step;
  int runs;
};

/// Walks over all the stages of a block's tiles. A stage ends where a run does.
class SkinnyLoader {
 public:
  __device__ SkinnyLoader(const SkinnyParams& p, const Ring& ring)
      : p_(p), ring_(ring), index_(static_cast<int>(blockIdx.x)), tile_(p, index_), step_(tile_.first_step) {
    pass_ended_runs();
  }

  __device__ bool done() const { return tile_.slice >= p_.slices; }

  __device__ __forceinline__ void load_weights() const {
    const SkinnyStage& stage = p_.stage;
    ring_.await_free();
    ptx::arrive_and_expect(ring_.full(),
                           steps() * (stage.input_bytes + stage.weight_bytes) + p_.panels * stage.tail_bytes);
#pragma unroll 1
    for (int i = 0; i < steps(); ++i) {
      ptx::load_box(ring_.stage() + stage.weights(i), p_.weight,
                    {(step_ + i) * (p_.tile_bytes / kWordBytes), tile_.panel, 0}, ring_.full());
    }
    if (stage.tail_bytes == 0) return;
    const TileLayout& layout = p_.linear.weight.tiles;
    ptx::load_box(ring_.stage() + stage.tails(), p_.tails,
                  {(step_ >> layout.block_shift) * (layout.tail_bytes / kWordBytes), tile_.panel, 0}, ring_.full());
  }

  __device__ __forceinline__ void load_inputs() const {
#pragma unroll 1
    for (int i = 0; i < steps(); ++i) {
      ptx::load_box(ring_.stage() + i * p_.stage.input_bytes, p_.input, {(step_ + i) * gpu::kTileDepth, tile_.row, 0},
                    ring_.full());
    }
  }

  __device__ __forceinline__ void advance() {
    ring_.advance();
    step_ += steps();
    pass_ended_runs();
  }

 private:
  __device__ int steps() const { return min(p_.stage.steps, end_ - step_); }

  __device__ __forceinline__ void pass_ended_runs() {
#pragma unroll 1
    while (step_ >= end_ && !done()) {
      if (next_run_ == tile_.runs) {
        index_ += static_cast<int>(gridDim.x);
        tile_ = SkinnyTile(p_, index_);
        step_ = tile_.first_step;
        next_run_ = 0;
      }
      end_ = tile_.end_of_run(p_, next_run_++);
    }
  }

  const SkinnyParams& p_;
  Ring ring_;
  int index_;
  SkinnyTile tile_;
  int step_;
  int end_ = 0;
  int next_run_ = 0;
};

/// The producer's whole work. It loads a ring's worth of weights before it waits for the previous kernel.
__device__ __forceinline__ void feed_ring(const SkinnyParams& p, const Ring& ring) {
  ptx::prefetch_map(p.input);
  SkinnyLoader early(p, ring);
  SkinnyLoader loader = early;
  int ahead = 0;
#pragma unroll 1
  for (; ahead < p.stages && !early.done(); ++ahead, early.advance()) early.load_weights();
  ptx::await_predecessor();
#pragma unroll 1
  for (; !loader.done(); --ahead, loader.advance()) {
    if (ahead <= 0) loader.load_weights();
    loader.load_inputs();
  }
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
/// One thread of a further warp feeds a ring of stages by TMA, and they synchronise on its barriers.
/// Weights::multiply() adds a run of steps to the sums. Memory bandwidth is the limit, or for a quantised weight and
/// many rows the tensor cores.
template <class T, int kRows, class Weights>
__global__ void __launch_bounds__(kMostSkinnyThreads, kRows <= Weights::kMostRowsInPair ? 2 : 1)
    skinny_linear_kernel(const UNSPOOL_GRID_CONSTANT SkinnyParams p) {
  constexpr int kPieces = kRows / 8;
  ptx::release_successor();
  // The products read kRows rows even where a stage has fewer, so the stages come last.
  const ptx::SharedAddress barriers = ptx::shared_base();
  const ptx::SharedAddress first_stage = (barriers + p.stages * Ring::kBarrierBytes + gpu::wgmma::kAlignment - 1) /
                                         gpu::wgmma::kAlignment * gpu::wgmma::kAlignment;
  Ring ring(first_stage, p.stage.bytes, p.stages, barriers);
  const bool is_producer = gpu::thread_index() == p.panels * gpu::kWarpSize;
  if (is_producer) ring.init(p.panels);
  ptx::publish_barriers();
  const int group = gpu::wgmma::uniform_group_index();
  if (4 * group == p.panels) {
    if (is_producer) feed_ring(p, ring);
    return;
  }

  ptx::await_predecessor();
#pragma unroll 1
  for (auto index = static_cast<int>(blockIdx.x); index < p.down * p.across * p.slices;
       index += static_cast<int>(gridDim.x)) {
    const SkinnyTile tile(p, index);
    const int sliced_rows = p.linear.sliced_rows - tile.row - gpu::lane_index() % 4 * 2;
    float4 sums[kPieces] = {};
    float4 totals[kPieces] = {};
#pragma unroll 1
    for (int run = 0, step = tile.first_step; run < tile.runs; ++run) {
      const int end = tile.end_of_run(p, run);
      if (end == step) continue;
      Weights::template multiply<T>(p, ring, group, step, end, sums);
      step = end;
#pragma unroll
      for (int i = 0; i < kPieces; ++i) close_slice_of_columns(sums[i], totals[i], sliced_rows - 8 * i);
    }
#pragma unroll
    for (int i = 0; i < kPieces; ++i) sums[i] = (totals[i] + sums[i]) * Weights::template kUnit<T>;
    if (tile.panel + 4 * group < p.linear.weight.panels()) finish_panel<T>(p, tile, sums);
  }
}

inline SkinnyStage stage_of(const PackedMatrix& weight, int steps, int rows, int panels) {
  const TileLayout& layout = weight.tiles;
  const int weight_bytes = panels * tile_bytes_of(weight);
  // A stage may start anywhere in a block.
  const int blocks = std::min(weight.blocks(), 1 + divide_up(steps - 1, 1 << layout.block_shift));
  SkinnyStage stage{steps, rows * gpu::kTileRowBytes, weight_bytes, divide_up(weight_bytes, 128) * 128,
                    blocks * layout.tail_bytes};
  stage.bytes = divide_up(stage.tails() + panels * stage.tail_bytes, gpu::wgmma::kAlignment) * gpu::wgmma::kAlignment;
  return stage;
}

/// A box is the tails that a stage needs.
inline gpu::TensorMap map_tails(const PackedMatrix& weight, const SkinnyStage& stage, int panels) {
  if (stage.tail_bytes == 0) return {};
  return gpu::map_tensor({weight.tail(0, 0),
                          kWordBytes,
                          {weight.blocks() * weight.tiles.tail_bytes / kWordBytes, weight.panels(), 1},
                          {weight.panel_bytes(), weight.panel_bytes()},
                          {stage.tail_bytes / kWordBytes, panels},
                          false});
}

template <class T, int kRows, class Weights>
void launch_skinny_tiles(const gpu::Queue& queue, const LinearParams& p, const Tiling& tiling) {
  const int down = divide_up(p.rows, kRows);
  const int rows = divide_up(p.rows, 8 * down) * 8;
  const int panels = tiling.columns / PackedMatrix::kPanelRows;
  const int across = divide_up(p.weight.panels(), panels);
  const SkinnyStage stage = stage_of(p.weight, Weights::template kSteps<kRows>, rows, panels);
  // The barriers, the gap that aligns the stages, and what is read past the last stage's rows.
  const int other_bytes =
      2 * gpu::wgmma::kAlignment + std::max(0, (kRows - rows) * gpu::kTileRowBytes - stage.steps * stage.weight_bytes);
  // All blocks get about as many tiles, so that they end together.
  const int tiles = down * across * tiling.slices;
  const int rounds = divide_up(tiles, queue.limits.multiprocessors * tiling.sharing);
  const int wanted = rounds * (divide_up(p.weight.steps(), tiling.slices * stage.steps) + kSlices / tiling.slices);
  const int stages = std::max(2, std::min({(tiling.shared_bytes - other_bytes) / stage.bytes, wanted, 32}));
  const SkinnyParams params{map_rows(p.input, p.rows, std::int64_t{p.weight.columns} * 2, rows),
                            map_tiles(p.weight, panels),
                            map_tails(p.weight, stage, panels),
                            p,
                            stage,
                            stages,
                            tile_bytes_of(p.weight),
                            rows,
                            panels,
                            down,
                            across,
                            tiling.slices};
  gpu::launch("wgmma::skinny_linear", skinny_linear_kernel<T, kRows, Weights>,
              {dim3(divide_up(tiles, rounds)), (panels + 1) * gpu::kWarpSize, other_bytes + stages * stage.bytes},
              queue, params);
}

template <class T, class Weights>
void launch_skinny(const gpu::Queue& queue, const LinearParams& params, const Tiling& tiling) {
  const auto launch = tiling.rows == 16   ? launch_skinny_tiles<T, 16, Weights>
                      : tiling.rows == 32 ? launch_skinny_tiles<T, 32, Weights>
                                          : launch_skinny_tiles<T, 64, Weights>;
  launch(queue, params, tiling);
}

}  // namespace unspool::cuda::wgmma
