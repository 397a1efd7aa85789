#pragma once

#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "unspool/gpu/gemm/mma_main_loop.cuh"

namespace unspool::cuda::mma {

/// Feeds gpu::mma::main_loop() from a quantised weight. Tiles are copied as they are, each to the place of a 16-bit
/// tile, and the warps dequantise what they read, in registers.
template <class T, class Shape, int kBits, bool kMxfp4>
class QuantisedLoader {
 public:
  struct Reader {
    __device__ static Reader for_b(ptx::SharedAddress tiles) { return {shared_pointer(tiles)}; }

    __device__ __forceinline__ uint4 load(int offset, int quarter) const {
      const uint4 pairs =
          quantised_operand<T, kMxfp4>(LaneCodes<kBits>::of(tiles + offset, gpu::lane_index()), quarter);
      return {pairs.x, pairs.z, pairs.y, pairs.w};
    }

    const char* tiles;
  };

  __device__ QuantisedLoader(const PackedMatrix& weight, int first_panel, int first_step)
      : first_(ptx::pinned<char>(weight.quantised_tile(first_panel + gpu::warp_index(), first_step) + own_offset())),
        panel_bytes_(weight.steps() * kTileBytes),
        panels_(min(kPanels, weight.panels() - first_panel) - gpu::warp_index()) {}

  __device__ __forceinline__ void start(ptx::SharedAddress tiles, int step) {
    const char* from = ptx::pinned(row_of(first_, step, kTileBytes));
    for_each_copy(tiles, [&](ptx::StagedCopy& copy, ptx::SharedAddress to, int panel, int at) {
      copy.start(to, row_of(from, panel, panel_bytes_) + at);
    });
  }

  __device__ __forceinline__ void finish(ptx::SharedAddress tiles) {
    for_each_copy(tiles,
                  [](ptx::StagedCopy& copy, ptx::SharedAddress to, int /*panel*/, int /*at*/) { copy.finish(to); });
  }

 private:
  static constexpr int kTileBytes = PackedMatrix::quantised_tile_bytes(kBits);
  static constexpr int kPanels = Shape::kColumns / PackedMatrix::kPanelRows;
  static constexpr int kWarps = Shape::kThreads / gpu::kWarpSize;
  static constexpr int kWarpBytes = gpu::kWarpSize * gpu::kChunkBytes;

  __device__ static int own_offset() { return gpu::lane_index() * gpu::kChunkBytes; }

  /// A warp takes every fourth panel.
  template <class Visit>
  __device__ __forceinline__ void for_each_copy(ptx::SharedAddress tiles, Visit visit) {
#pragma unroll
    for (int panel = 0; panel < kPanels; panel += kWarps) {
      const ptx::SharedAddress to = tiles + (gpu::warp_index() + panel) * PackedMatrix::kTileValues * 2 + own_offset();
#pragma unroll
      for (int at = 0; at < kTileBytes; at += kWarpBytes) {
        const bool real = panel < panels_ && (at + kWarpBytes <= kTileBytes || at + own_offset() < kTileBytes);
        if (real) visit(copies_[panel / kWarps][at / kWarpBytes], to + at, panel, at);
      }
    }
  }

  const char* first_;
  int panel_bytes_;
  int panels_;
  ptx::StagedCopy copies_[divide_up(kPanels, kWarps)][divide_up(kTileBytes, kWarpBytes)] = {};
};

/// The loader for a weight of any format.
template <class T, class Shape, int kBits, bool kMxfp4 = false>
__device__ auto weight_loader(const PackedMatrix& weight, int first_panel, int first_step) {
  if constexpr (kBits == 0) {
    constexpr int kTileBytes = PackedMatrix::kTileValues * 2;
    const int offset = gpu::thread_index() * gpu::kChunkBytes;
    return gpu::mma::TileLoader<Shape::kColumns>{
        ptx::pinned(reinterpret_cast<const char*>(weight.tile<std::uint16_t>(first_panel, first_step)) + offset),
        std::int64_t{weight.steps()} * kTileBytes, kTileBytes, offset, weight.panels() - first_panel};
  } else {
    return QuantisedLoader<T, Shape, kBits, kMxfp4>(weight, first_panel, first_step);
  }
}

}  // namespace unspool::cuda::mma
