#pragma once

// How one warp multiplies a few rows by one panel of a stack, along all of K.

#include <algorithm>

#include "backend/cuda/kernels/experts/group_epilogue.cuh"
#include "backend/cuda/kernels/mma/tile_stream.cuh"

namespace unspool::cuda::mma {

/// The size of each warp's ring buffer in shared memory.
struct PanelRing {
  static constexpr int kMaxStages = 12;

  /// The deepest ring for up to `rows` rows that fits in `bytes`, and is no deeper than the weight.
  template <class Stage>
  static PanelRing within(int bytes, const PackedMatrix& weight, int rows) {
    const int stage_bytes = divide_up(Stage::kWeightBytes + rows * Stage::kInputStride, 128) * 128;
    return {std::clamp(bytes / stage_bytes, 1, std::min(kMaxStages, divide_up(weight.steps(), Stage::kSteps))),
            stage_bytes};
  }

  __host__ __device__ int bytes() const { return stages * stage_bytes; }

  int stages;
  int stage_bytes;
};

/// A warp's product of up to kRows rows, which is at most 8.
template <class T, int kRows, int kBits, bool kMxfp4>
class PanelStream {
 public:
  using Stage = RingStage<kRows, kBits>;

  __device__ __forceinline__ PanelStream(const PackedStack& weight, int group, int panel, const T* input, int rows,
                                         const PanelRing& ring)
      : ring_(ring),
        address_(ptx::shared_base() + gpu::warp_index() * ring.bytes()),
        share_(weight.all, group * weight.panels_each() + panel),
        weights_(weight.all, share_, address_),
        inputs_(reinterpret_cast<const char*>(input), rows, weight.all.columns * 2, share_, address_),
        product_(address_, address_ + Stage::kWeightBytes, Stage::kInputStride, rows),
        rows_(rows) {}

  /// Before multiply(), the ring must be filled with both, in one call or with the inputs last.
  __device__ __forceinline__ void fill(bool with_weights, bool with_inputs) {
#pragma unroll 1
    for (int stage = 0; stage < ring_.bytes(); stage += ring_.stage_bytes) {
      if (with_weights) weights_.load_next(stage);
      if (with_inputs) inputs_.load_next(stage);
      ptx::commit_copies();
    }
  }

  /// Leaves the sums at the start of the warp's ring, as [row][column], and gives that place.
  __device__ __forceinline__ float* multiply() {
    float4 sums[1] = {};
    int stage = 0;
#pragma unroll 1
    for (int step = 0; step < share_.steps; step += Stage::kSteps) {
      await_copies<PanelRing::kMaxStages>(ring_.stages - 1);
      ptx::sync_warp();
      product_.add_stage(stage, stage, share_.steps - step, sums);
      ptx::sync_warp();
      weights_.load_next(stage);
      inputs_.load_next(stage);
      ptx::commit_copies();
      stage = stage + ring_.stage_bytes == ring_.bytes() ? 0 : stage + ring_.stage_bytes;
    }
    auto* shared = reinterpret_cast<float*>(row_of(ptx::shared_memory(), gpu::warp_index(), ring_.bytes()));
    share_sums(sums, rows_, shared);
    ptx::sync_warp();
    return shared;
  }

  /// Multiplies, and stores the rows from `first_row` on.
  __device__ __forceinline__ void finish(const GroupOutput& output, const PackedStack& weight, int group, int panel,
                                         int first_row) {
    const int lane = gpu::lane_index();
    const GroupEpilogue<T> epilogue(output, weight, group, panel * PackedMatrix::kPanelRows + lane % 4 * 4);
    const float* sums = multiply();
    if (lane / 4 < rows_) epilogue.store(first_row + lane / 4, load4(row_of(sums, lane, 4)));
  }

 private:
  const PanelRing& ring_;
  ptx::SharedAddress address_;
  Share share_;
  WeightStream<Stage> weights_;
  InputStream<Stage, kRows> inputs_;
  TileProduct<T, kRows, kBits, kMxfp4> product_;
  int rows_;
};

}  // namespace unspool::cuda::mma
