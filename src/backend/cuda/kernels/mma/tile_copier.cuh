#pragma once

#include "backend/cuda/kernels/quantised/kinds.cuh"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/gemm/tile.cuh"

namespace unspool::cuda::mma {

/// What a lane needs to find its chunks in any panel of a weight. Four lanes take a tail.
struct LaneChunks {
  __device__ explicit LaneChunks(const PackedMatrix& weight)
      : offset(gpu::lane_index() * gpu::kChunkBytes),
        tail_step(offset % TileLayout::kMostTailBytes < weight.tiles.tail_bytes ? gpu::lane_index() / 4
                                                                                : gpu::kWarpSize),
        first_tail(weight.steps() * weight.tiles.bytes - tail_step * TileLayout::kMostTailBytes),
        block_shift(weight.tiles.block_shift) {}

  int offset;
  /// Past any stage in a lane that takes none.
  int tail_step;
  int first_tail;
  int block_shift;
};

/// A warp's staged copy of up to kSteps consecutive quantised tiles to shared memory, each with a copy of its tail.
/// Those lie apart, TileLayout::kMostTailBytes from one to the next.
template <int kSteps, int kTileBytes = kMostTileBytes>
class TileCopier {
 public:
  /// `panel`, `tiles` and `tails` have the lane's offset added.
  __device__ __forceinline__ void start(const TileLayout& layout, const LaneChunks& own, const char* panel, int step,
                                        int steps, gpu::ptx::SharedAddress tiles, gpu::ptx::SharedAddress tails) {
    own_bytes_ = steps * layout.bytes - own.offset;
    const char* from = gpu::ptx::pinned(row_of(panel, step, layout.bytes));
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (i * kWarpBytes < own_bytes_) copies_[i].start(tiles + i * kWarpBytes, from + i * kWarpBytes);
    }
    has_tail_ = layout.tail_bytes > 0 && own.tail_step < steps;
    const int block = (step + own.tail_step) >> own.block_shift;
    if (has_tail_) tail_.start(tails, panel + (own.first_tail + block * layout.tail_bytes));
  }

  __device__ __forceinline__ void finish(gpu::ptx::SharedAddress tiles, gpu::ptx::SharedAddress tails) const {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (i * kWarpBytes < own_bytes_) copies_[i].finish(tiles + i * kWarpBytes);
    }
    if (has_tail_) tail_.finish(tails);
  }

 private:
  static constexpr int kWarpBytes = gpu::kWarpSize * gpu::kChunkBytes;
  static constexpr int kCopies = divide_up(kSteps * kTileBytes, kWarpBytes);

  int own_bytes_ = 0;
  bool has_tail_ = false;
  gpu::ptx::StagedCopy copies_[kCopies] = {};
  gpu::ptx::StagedCopy tail_{};
};

}  // namespace unspool::cuda::mma
