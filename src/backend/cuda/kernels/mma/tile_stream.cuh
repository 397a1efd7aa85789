#pragma once

// How a warp of a streamed product copies weight tiles and inputs into its ring buffer in shared memory, and
// multiplies them.

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"

namespace unspool::cuda::mma {

/// One stage of a ring buffer, for up to kRows rows and a weight quantised to kBits (0 for a 16-bit weight). Quantised
/// tiles are small, so a stage may take several, which then share the loop's overhead.
template <int kRows, int kBits>
struct RingStage {
  static constexpr int kTileBytes =
      kBits == 0 ? PackedMatrix::kTileValues * 2 : PackedMatrix::quantised_tile_bytes(kBits);
  static constexpr int kSteps = kBits == 0 || kRows > 8 ? 1 : kBits == 4 && kRows <= 4 ? 4 : 2;
  static constexpr int kWeightBytes = kSteps * kTileBytes;
  /// One chunk more than a row, which spreads the rows over the banks.
  static constexpr int kInputStride = kSteps * gpu::kTileRowBytes + gpu::kChunkBytes;

  /// How many of a slice's remaining steps the next stage takes.
  __device__ __forceinline__ static int steps(int left) { return kSteps == 1 ? 1 : min(kSteps, left); }
};

/// A warp's share of the work: its slice of each of the block's panels, which lie a grid apart.
struct Share {
  __device__ explicit Share(const PackedMatrix& weight)
      : first_step(slice_start(gpu::warp_index(), weight.steps())),
        steps(slice_start(gpu::warp_index() + 1, weight.steps()) - first_step),
        panels(divide_up(weight.panels() - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x))),
        first_panel(panel(0)) {}
  /// The whole of one panel.
  __device__ Share(const PackedMatrix& weight, int only_panel)
      : first_step(0), steps(weight.steps()), panels(1), first_panel(only_panel) {}

  __device__ static int panel(int index) { return static_cast<int>(blockIdx.x + index * gridDim.x); }

  int first_step;
  int steps;
  int panels;
  int first_panel;
};

/// A lane's read pointer in global memory, stage after stage. It advances by kStepBytes for each step along K, and by
/// `panel_bytes` from one panel to the next.
template <class Stage, int kStepBytes>
class Source {
 public:
  __device__ Source(const char* first, std::int64_t panel_bytes, const Share& share)
      : next_(ptx::pinned(first)),
        gap_(panel_bytes - std::int64_t{share.steps} * kStepBytes),
        steps_(share.steps),
        left_in_slice_(share.steps),
        left_(share.steps * share.panels) {}

  __device__ bool done() const { return left_ == 0; }
  /// How many bytes the next take() covers.
  __device__ int bytes() const { return Stage::steps(left_in_slice_) * kStepBytes; }

  __device__ __forceinline__ const char* take() {
    const char* taken = next_;
    const int length = bytes();
    const int steps = Stage::steps(left_in_slice_);
    left_ -= steps;
    left_in_slice_ -= steps;
    const bool last = left_in_slice_ == 0;
    next_ = ptx::pinned(next_ + length + (last ? gap_ : 0));
    if (last) left_in_slice_ = steps_;
    return taken;
  }

 private:
  const char* next_;
  std::int64_t gap_;
  int steps_;
  int left_in_slice_;
  int left_;
};

/// Copies a warp's weight tiles into its ring, one stage for each call, with 16 bytes for a lane at a time.
template <class Stage>
class WeightStream {
 public:
  __device__ WeightStream(const PackedMatrix& weight, const Share& share, ptx::SharedAddress ring)
      : source_(
            row_of(row_of(static_cast<const char*>(weight.data), share.first_panel, weight.steps() * Stage::kTileBytes),
                   share.first_step, Stage::kTileBytes) +
                own_offset(),
            std::int64_t{weight.steps()} * Stage::kTileBytes * gridDim.x, share),
        target_(ptx::pinned(ring + own_offset())) {}

  __device__ __forceinline__ void load_next(int stage_offset) {
    if (source_.done()) return;
    const int own_bytes = source_.bytes() - own_offset();
    const char* from = source_.take();
    const ptx::SharedAddress to = target_ + stage_offset;
    constexpr int kWarpBytes = gpu::kWarpSize * gpu::kChunkBytes;
    const auto is_real = [&](int at) { return at + kWarpBytes <= Stage::kTileBytes || at < own_bytes; };
    ptx::StagedCopy copies[divide_up(Stage::kWeightBytes, kWarpBytes)];
#pragma unroll
    for (int at = 0; at < Stage::kWeightBytes; at += kWarpBytes) {
      if (is_real(at)) copies[at / kWarpBytes].start(to + at, from + at);
    }
#pragma unroll
    for (int at = 0; at < Stage::kWeightBytes; at += kWarpBytes) {
      if (is_real(at)) copies[at / kWarpBytes].finish(to + at);
    }
  }

 private:
  __device__ static int own_offset() { return gpu::lane_index() * gpu::kChunkBytes; }

  Source<Stage, Stage::kTileBytes> source_;
  ptx::SharedAddress target_;
};

/// Copies the inputs that match a stage's weight tiles into the ring. It takes as many rows at a time as the lanes
/// cover, up to kRows.
template <class Stage, int kRows>
class InputStream {
 public:
  __device__ InputStream(const char* first_row, int rows, int row_bytes, const Share& share, ptx::SharedAddress ring)
      : row_bytes_(row_bytes),
        rows_left_(rows - own_row()),
        source_(row_of(row_of(first_row, own_row(), row_bytes), share.first_step, gpu::kTileRowBytes) + own_offset(), 0,
                share),
        target_(ptx::pinned(ring + Stage::kWeightBytes + own_row() * Stage::kInputStride + own_offset())) {}

  __device__ __forceinline__ void load_next(int stage_offset) {
    if (source_.done()) return;
    const int rows = Stage::kSteps == 1 || own_offset() < source_.bytes() ? rows_left_ : 0;
    const char* from = source_.take();
#pragma unroll
    for (int row = 0; row < kRows; row += gpu::kWarpSize / kLanesInRow) {
      if (row < rows)
        ptx::copy_async(target_ + stage_offset + row * Stage::kInputStride, row_of(from, row, row_bytes_));
    }
  }

 private:
  static constexpr int kLanesInRow = Stage::kSteps * gpu::kChunksInRow;

  __device__ static int own_row() { return gpu::lane_index() / kLanesInRow; }
  __device__ static int own_offset() { return gpu::lane_index() % kLanesInRow * gpu::kChunkBytes; }

  int row_bytes_;
  int rows_left_;
  Source<Stage, gpu::kTileRowBytes> source_;
  ptx::SharedAddress target_;
};

/// Multiplies a warp's tiles by groups of eight rows. The weight is the tensor core's 16-row operand, so sums are
/// [column][row].
template <class T, int kRows, int kBits, bool kMxfp4 = false>
class TileProduct {
 public:
  static constexpr int kGroups = divide_up(kRows, 8);

  __device__ TileProduct(ptx::SharedAddress ring, ptx::SharedAddress input, int input_stride, int rows)
      : values_(gpu::OperandReader::for_a(ring)), codes_(shared_pointer(ring)) {
    const int lane = gpu::lane_index();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int row = min(group * 8 + lane % 8, rows - 1);
      input_[group] = ptx::pinned(input + row * input_stride + lane / 8 * gpu::kChunkBytes);
    }
  }

  __device__ __forceinline__ void add_stage(int stage_offset, int input_offset, int steps,
                                            float4 (&sums)[kGroups]) const {
    using Stage = RingStage<kRows, kBits>;
    if constexpr (kBits == 0) {
      uint4 weights[4];
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) weights[quarter] = values_.load(stage_offset, quarter);
      add_step([&](int quarter) { return weights[quarter]; }, input_offset, sums);
    } else {
      // All codes load at once, even those past the last step, which are not used.
      LaneCodes<kBits> codes[Stage::kSteps];
#pragma unroll
      for (int step = 0; step < Stage::kSteps; ++step) {
        codes[step] = LaneCodes<kBits>::of(row_of(codes_ + stage_offset, step, Stage::kTileBytes), gpu::lane_index());
      }
#pragma unroll
      for (int step = 0; step < Stage::kSteps; ++step) {
        if (step > 0 && step >= steps) break;
        add_step([&](int quarter) { return quantised_operand<T, kMxfp4>(codes[step], quarter); },
                 input_offset + step * gpu::kTileRowBytes, sums);
      }
    }
  }

 private:
  template <class Operand>
  __device__ __forceinline__ void add_step(Operand operand, int input_offset, float4 (&sums)[kGroups]) const {
    uint4 inputs[kGroups][2];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      inputs[group][0] = ptx::load_matrices(input_[group] + input_offset);
      inputs[group][1] = ptx::load_matrices(input_[group] + input_offset + gpu::kTileRowBytes / 2);
    }
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const uint4 weights = operand(quarter);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const uint4 rows = inputs[group][quarter / 2];
        ptx::mma<T>(sums[group], weights, quarter % 2 == 0 ? uint2{rows.x, rows.y} : uint2{rows.z, rows.w});
      }
    }
  }

  gpu::OperandReader values_;
  const char* codes_;
  ptx::SharedAddress input_[kGroups];
};

/// Waits until at most `pending` groups of copies are in flight, and fewer than kCounts. The instruction takes its
/// count as a constant, so a binary search picks the right one.
template <int kCounts, int kLeast = 0>
__device__ __forceinline__ void await_copies(int pending) {
  if constexpr (kCounts == 1) {
    ptx::await_copies<kLeast>();
  } else if (pending < kLeast + kCounts / 2) {
    await_copies<kCounts / 2, kLeast>(pending);
  } else {
    await_copies<kCounts - kCounts / 2, kLeast + kCounts / 2>(pending);
  }
}

/// Writes a warp's sums as [row][column].
template <int kGroups>
__device__ __forceinline__ void share_sums(const float4 (&sums)[kGroups], int rows, float* to) {
  constexpr int kPanel = PackedMatrix::kPanelRows;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int row = group * 8 + gpu::lane_index() % 4 * 2;
    const int at = row * kPanel + gpu::lane_index() / 4;
    if (row < rows) {
      to[at] = sums[group].x;
      to[at + 8] = sums[group].z;
    }
    if (row + 1 < rows) {
      to[at + kPanel] = sums[group].y;
      to[at + kPanel + 8] = sums[group].w;
    }
  }
}

}  // namespace unspool::cuda::mma
