#pragma once

#include "backend/cuda/kernels/quantised/kinds.cuh"
#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/gemm/tile.cuh"

namespace unspool::cuda::mma {

/// A warp's staged copy of up to kSteps consecutive quantised tiles to shared memory, each with a copy of its tail.
/// Those lie apart, TileLayout::kMostTailBytes from one to the next.
template <int kSteps, int kTileBytes = kMostTileBytes>
class TileCopier {
 public:
  /// `panel` and `tiles` are this lane's first chunks, and so is `tails`.
  __device__ __forceinline__ void start(const PackedMatrix& weight, const char* panel, int step, int steps,
                                        gpu::ptx::SharedAddress tiles, gpu::ptx::SharedAddress tails) {
    const TileLayout& layout = weight.tiles;
    const int lane = gpu::lane_index();
    own_bytes_ = steps * layout.bytes - lane * gpu::kChunkBytes;
    const char* from = gpu::ptx::pinned(panel + step * layout.bytes);
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (i * kWarpBytes < own_bytes_) copies_[i].start(tiles + i * kWarpBytes, from + i * kWarpBytes);
    }
    // Four lanes take a tail.
    has_tail_ = lane / 4 < steps && lane % 4 * gpu::kChunkBytes < layout.tail_bytes;
    const int block = (step + lane / 4) >> layout.block_shift;
    const int first_tail = weight.steps() * layout.bytes - lane / 4 * TileLayout::kMostTailBytes;
    if (has_tail_) tail_.start(tails, panel + (first_tail + block * layout.tail_bytes));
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
