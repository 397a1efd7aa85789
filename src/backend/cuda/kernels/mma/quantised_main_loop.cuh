#pragma once

// The GEMM main loop for a quantised weight of any format. It differs from that of 16-bit weights in that each warp has
// panels of its own and all the block's rows, so no weight is dequantised twice.

#include <algorithm>

#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "backend/cuda/kernels/mma/ring.cuh"
#include "backend/cuda/kernels/mma/tile_copier.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"
#include "unspool/gpu/runtime/device.h"

namespace unspool::cuda::mma {

/// A block of four warps makes kRows rows of kPanels panels for each warp. A stage is four tiles for each warp, so that
/// the four lanes with the same rows each decode one tile's scales.
template <int kRowCount, int kPanelCount>
struct QuantisedShape {
  static constexpr int kRows = kRowCount;
  static constexpr int kPanels = kPanelCount;
  static constexpr int kSteps = 4 / kPanels;
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * gpu::kWarpSize;
  static constexpr int kWarpColumns = kPanels * PackedMatrix::kPanelRows;
  static constexpr int kColumns = kWarps * kWarpColumns;
  static constexpr int kStepInputBytes = kRows * gpu::kTileRowBytes;
  static constexpr int kMaxStages = 4;

  /// A stage holds its steps' inputs, and then for each warp its tiles, as [panel][step], and their tails.
  __host__ __device__ static int warp_bytes(const TileLayout& layout) {
    return 4 * (layout.bytes + TileLayout::kMostTailBytes);
  }
  __host__ __device__ static int stage_bytes(const TileLayout& layout) {
    return kSteps * kStepInputBytes + kWarps * warp_bytes(layout);
  }

  /// As many as leave room for `blocks` blocks on a multiprocessor, and at least two.
  static int stages(const gpu::DeviceLimits& limits, const TileLayout& layout, int blocks) {
    return std::clamp(((limits.shared_bytes + 1024) / blocks - 1024) / stage_bytes(layout), 2, kMaxStages);
  }
};

/// For few rows, or too few outputs to occupy the card otherwise.
using NarrowTile = QuantisedShape<16, 1>;
using ShortTile = QuantisedShape<32, 2>;
/// It needs more than Turing's 64 KB.
using TallTile = QuantisedShape<64, 2>;

/// Walks some steps along K a stage at a time. In the split-K order a stage ends where a slice does.
class StageCursor {
 public:
  /// The slices from `first_slice` up to `end_slice`, apart or as one sum.
  __device__ StageCursor(int all_steps, int first_slice, int end_slice, bool apart)
      : all_steps_(all_steps),
        slice_(apart ? first_slice : end_slice),
        step_(slice_start(first_slice, all_steps)),
        slice_end_(slice_start(slice_, all_steps)),
        end_(slice_start(end_slice, all_steps)) {
    pass_ended_slices();
  }

  __device__ bool done() const { return step_ == end_; }
  __device__ int step() const { return step_; }
  __device__ int steps(int most) const { return min(most, slice_end_ - step_); }

  /// True where that ends a slice.
  __device__ __forceinline__ bool advance(int most) {
    step_ += steps(most);
    const bool ends = step_ == slice_end_;
    pass_ended_slices();
    return ends;
  }

 private:
  __device__ __forceinline__ void pass_ended_slices() {
    while (step_ == slice_end_ && !done()) slice_end_ = slice_start(++slice_, all_steps_);
  }

  int all_steps_;
  int slice_;
  int step_;
  int slice_end_;
  int end_;
};

/// One block's tile of the output.
struct QuantisedJob {
  const void* first_input;
  int rows;
  int first_panel;
  /// From `first_panel` on. Warps beyond them only help to load the inputs.
  int panels;
  int stages;
};

/// A warp's sums, in the pieces of ptx::mma(): 16 outputs by 8 rows.
template <class Shape>
struct PanelSums {
  float4 at[Shape::kRows / 8][Shape::kPanels] = {};

  __device__ __forceinline__ void scale(float factor) {
#pragma unroll
    for (int i = 0; i < Shape::kRows / 8 * Shape::kPanels; ++i) {
      at[i / Shape::kPanels][i % Shape::kPanels] = at[i / Shape::kPanels][i % Shape::kPanels] * factor;
    }
  }

  /// As gpu::mma::for_each_slab(), for the first `rows` rows.
  template <class Visit>
  __device__ __forceinline__ void for_each_slab(int rows, Visit visit) const {
    using Slab = gpu::Slab<Shape::kWarpColumns>;
    const Slab slab(row_of(ptx::shared_memory(), gpu::warp_index(), Slab::kBytes));
    const int lane = gpu::lane_index();
#pragma unroll 1
    for (int first = 0; first < min(rows, Shape::kRows); first += Slab::kRows) {
      ptx::sync_warp();
#pragma unroll
      for (int group = 0; group < Shape::kRows / 8; ++group) {
        if (group / 2 * Slab::kRows != first) continue;
#pragma unroll
        for (int panel = 0; panel < Shape::kPanels; ++panel) {
          const int row = group % 2 * 8 + lane % 4 * 2;
          const int column = panel * PackedMatrix::kPanelRows + lane / 4;
          slab.put(row, column, at[group][panel].x);
          slab.put(row + 1, column, at[group][panel].y);
          slab.put(row, column + 8, at[group][panel].z);
          slab.put(row + 1, column + 8, at[group][panel].w);
        }
      }
      ptx::sync_warp();
      visit(first, gpu::warp_index() * Shape::kWarpColumns, slab);
    }
  }
};

/// Adds the first `steps` steps of a stage, whose inputs `inputs` reads and whose tiles for this warp are at `tiles`.
template <class T, class Shape, class Kind>
__device__ __forceinline__ void multiply_stage(const TileLayout& layout, const char* tiles,
                                               const gpu::OperandReader& inputs, int stage, int steps,
                                               PanelSums<Shape>& sums) {
  // Past the last step the last tile is repeated, and not used.
  const auto index_of = [&](int panel, int step) { return panel * Shape::kSteps + min(step, steps - 1); };
  LaneCodes codes[Shape::kSteps][Shape::kPanels];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int step = i / Shape::kPanels;
    const int panel = i % Shape::kPanels;
    codes[step][panel].template load<Kind>(tiles + index_of(panel, step) * layout.bytes, gpu::lane_index());
  }
  const int own_index = index_of(gpu::lane_index() % 4 / Shape::kSteps, gpu::lane_index() % Shape::kSteps);
  const TileScales<T, Kind> own(layout.format, gpu::lane_index(), tiles + own_index * layout.bytes,
                                tiles + 4 * layout.bytes + own_index * TileLayout::kMostTailBytes);
#pragma unroll
  for (int step = 0; step < Shape::kSteps; ++step) {
    if (step > 0 && step >= steps) break;
    TileScales<T, Kind> scales[Shape::kPanels];
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel)
      scales[panel] = own.of_neighbour(gpu::lane_index(), panel * Shape::kSteps + step);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      uint4 rows[Shape::kRows / 16];
#pragma unroll
      for (int i = 0; i < Shape::kRows / 16; ++i) {
        rows[i] = inputs.load(stage + step * Shape::kStepInputBytes + 16 * i * gpu::kTileRowBytes, quarter);
      }
#pragma unroll
      for (int panel = 0; panel < Shape::kPanels; ++panel) {
        const uint4 weights = scales[panel].operand(codes[step][panel], quarter, layout);
#pragma unroll
        for (int i = 0; i < Shape::kRows / 16; ++i) {
          ptx::mma<T>(sums.at[2 * i][panel], weights, {rows[i].x, rows[i].y});
          ptx::mma<T>(sums.at[2 * i + 1][panel], weights, {rows[i].z, rows[i].w});
        }
      }
    }
  }
}

/// sums += input * weight^T / kOperandUnit over the cursor's steps, in order, with end_slice() after each of its
/// slices. The weight is the tensor cores' first operand, which each warp dequantises in registers. Stages pass through
/// a ring in shared memory, with one block barrier each. The first stages' weights load before this waits for the
/// previous kernel. Dequantising limits few rows, and the tensor cores many. Shared memory is free again on return.
template <class T, class Shape, class EndSlice>
__device__ __forceinline__ void quantised_main_loop(const PackedMatrix& weight, const QuantisedJob& job,
                                                    StageCursor reading, PanelSums<Shape>& sums, EndSlice end_slice) {
  constexpr int kSteps = Shape::kSteps;
  const TileLayout& layout = weight.tiles;
  const int stage_bytes = Shape::stage_bytes(layout);
  const int own_panel = gpu::warp_index() * Shape::kPanels;
  const bool has_panels = own_panel < job.panels;
  const LaneChunks own(weight);
  const char* first_panel =
      ptx::pinned<char>(weight.quantised_tile(job.first_panel + (has_panels ? own_panel : 0), 0) + own.offset);
  const ptx::SharedAddress tiles =
      ptx::shared_base() + kSteps * Shape::kStepInputBytes + gpu::warp_index() * Shape::warp_bytes(layout);

  TileCopier<kSteps> copiers[Shape::kPanels];
  const auto copy_weights = [&](const StageCursor& at, int stage, bool starts) {
#pragma unroll
    for (int panel = 0; panel < Shape::kPanels; ++panel) {
      const ptx::SharedAddress to = tiles + stage + own.offset + panel * kSteps * layout.bytes;
      const ptx::SharedAddress tails =
          tiles + stage + own.offset + 4 * layout.bytes + panel * kSteps * TileLayout::kMostTailBytes;
      if (!starts) {
        copiers[panel].finish(to, tails);
        continue;
      }
      copiers[panel].start(layout, own, row_of(first_panel, panel, weight.panel_bytes()), at.step(),
                           has_panels ? at.steps(kSteps) : 0, to, tails);
    }
  };
  gpu::mma::TileLoader<Shape::kRows> loaders[kSteps];
#pragma unroll
  for (auto& loader : loaders) {
    loader = gpu::mma::TileLoader<Shape::kRows>::of_rows(job.first_input, job.rows, weight.columns, weight.columns);
    loader.real_steps = INT_MAX;
  }
  const auto copy_inputs = [&](const StageCursor& at, int stage, bool starts) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step >= at.steps(kSteps)) break;
      const ptx::SharedAddress to = ptx::shared_base() + stage + step * Shape::kStepInputBytes;
      starts ? loaders[step].start(to, at.step() + step) : loaders[step].finish(to);
    }
  };

  int writing = (job.stages - 1) * stage_bytes;
  StageCursor loading = reading;
#pragma unroll 1
  for (int stage = 0; stage < writing && !loading.done(); stage += stage_bytes, loading.advance(kSteps)) {
    copy_weights(loading, stage, true);
    copy_weights(loading, stage, false);
  }
  ptx::await_predecessor();
  loading = reading;
#pragma unroll 1
  for (int stage = 0; stage < writing; stage += stage_bytes, loading.advance(kSteps)) {
    copy_inputs(loading, stage, true);
    copy_inputs(loading, stage, false);
    ptx::commit_copies();
  }

  const auto inputs = gpu::OperandReader::for_b(ptx::shared_base());
#pragma unroll 1
  for (int stage = 0; !reading.done();) {
    await_copies<Shape::kMaxStages - 1>(job.stages - 2);
    __syncthreads();
    copy_weights(loading, writing, true);
    copy_inputs(loading, writing, true);
    ptx::commit_copies();
    if (has_panels) {
      with_kind<true>(layout.kind, [&](auto kind) {
        multiply_stage<T, Shape, decltype(kind)>(layout, shared_pointer(tiles + stage), inputs, stage,
                                                 reading.steps(kSteps), sums);
      });
    }
    copy_weights(loading, writing, false);
    copy_inputs(loading, writing, false);
    loading.advance(kSteps);
    if (reading.advance(kSteps)) end_slice();
    writing = stage;
    stage = stage == (job.stages - 1) * stage_bytes ? 0 : stage + stage_bytes;
  }
  __syncthreads();
}

}  // namespace unspool::cuda::mma
