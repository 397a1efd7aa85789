#pragma once

// What the streams of a streamed product share. A warp copies weight tiles, and the inputs that they meet, into a ring
// buffer of its own in shared memory, and multiplies them as they arrive. FloatStream and QuantisedStream do that.

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/gemm/tile.cuh"

namespace unspool::cuda::mma {

/// The size of each warp's ring.
struct Ring {
  static constexpr int kMaxStages = 12;

  /// One stage, of `steps` steps of the weight and of `rows` rows of input.
  static Ring stage(int steps, int weight_bytes, int rows) {
    // One chunk more than a row spreads the rows over the banks.
    const int input_stride = steps * gpu::kTileRowBytes + gpu::kChunkBytes;
    return {1, divide_up(weight_bytes + rows * input_stride, 128) * 128, steps, weight_bytes, input_stride};
  }

  /// One stage loads while another is multiplied, but only where copies are asynchronous.
  static int fewest_stages(const gpu::DeviceLimits& limits) { return limits.code_capability >= 80 ? 2 : 1; }

  __host__ __device__ int bytes() const { return stages * stage_bytes; }
  /// 0, but not for the compiler, which would leave out a rehearsal.
  __device__ int no_panels() const { return stages < 0 ? 1 : 0; }
  __device__ int after(int stage) const { return stage + stage_bytes == bytes() ? 0 : stage + stage_bytes; }

  int stages;
  int stage_bytes;
  int steps;
  int weight_bytes;
  int input_stride;
};

/// A warp's share of the work: some steps of some panels, which lie `panel_stride` apart.
struct Share {
  /// Its slice of the panels of one of `blocks` blocks.
  __device__ static Share slice(const PackedMatrix& weight, int block, int blocks) {
    const int warp = gpu::warp_index();
    const int first = slice_start(warp, weight.steps());
    return {first, slice_start(warp + 1, weight.steps()) - first, divide_up(weight.panels() - block, blocks), block,
            blocks};
  }
  __device__ static Share whole_panel(const PackedMatrix& weight, int panel) {
    return {0, weight.steps(), 1, panel, 0};
  }

  __device__ int panel(int index) const { return first_panel + index * panel_stride; }

  int first_step;
  int steps;
  int panels;
  int first_panel;
  int panel_stride;
};

/// The rows that a warp multiplies. They come through its ring from global memory, unless they lie in shared memory
/// already, where a fused norm puts them.
struct StreamInput {
  const char* first_row;
  int rows;
  ptx::SharedAddress resident = 0;
  int resident_stride = 0;
};

/// Reads inputs from shared memory as the tensor cores' second operand, in groups of eight rows. The weight is their
/// 16-row operand, so sums are [column][row].
template <class T, int kGroups>
class InputOperands {
 public:
  __device__ InputOperands(ptx::SharedAddress first_row, int stride, int rows) {
    const int lane = gpu::lane_index();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      own_[group] = ptx::pinned(first_row + min(group * 8 + lane % 8, rows - 1) * stride + lane / 8 * gpu::kChunkBytes);
    }
  }

  /// Adds one step, whose weights operand(quarter) gives.
  template <class Operand>
  __device__ __forceinline__ void add_step(Operand operand, int offset, float4 (&sums)[kGroups]) const {
    uint4 inputs[kGroups][2];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      inputs[group][0] = ptx::load_matrices(own_[group] + offset);
      inputs[group][1] = ptx::load_matrices(own_[group] + offset + gpu::kTileRowBytes / 2);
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

 private:
  ptx::SharedAddress own_[kGroups];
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

/// Starts the copies of every stage. Before a stream multiplies, it must be filled with both weights and inputs, in one
/// call or with the inputs last.
template <class Stream>
__device__ __forceinline__ void fill_ring(Stream& stream, const Ring& ring, bool with_weights, bool with_inputs) {
#pragma unroll 1
  for (int stage = 0; stage < ring.bytes(); stage += ring.stage_bytes) {
    if (with_weights) stream.load_weights(stage);
    if (with_inputs) stream.load_inputs(stage);
    ptx::commit_copies();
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
