// The skinny product on 8-bit tensor cores, with the bits of the tall one.

#include "backend/cuda/kernels/wgmma/fp8_sums.cuh"
#include "backend/cuda/kernels/wgmma/skinny_kernel.cuh"

namespace unspool::cuda::wgmma {
namespace {

/// A pair is two steps, which one box of inputs holds. With kHasBlocks each has a scale of its own.
template <bool kHasBlocks>
struct Fp8Weights {
  static constexpr bool kIsQuantised = true;
  static constexpr bool kIsFp8 = true;
  static constexpr int kMostRowsInPair = 32;
  template <int kRows>
  static constexpr int kSteps = kRows <= 32 ? 4 : 2;

  template <int kPieces>
  __device__ __forceinline__ static void start_pair(const SkinnyParams& p, const Ring& ring, int warp, int pair,
                                                    bool adds, float4 (&sums)[kPieces]) {
    const int own_weights = p.stage.weights + 2 * pair * p.stage.weight_stride + warp / 4 * 4 * plane_bytes(8);
    const std::uint64_t weights = ptx::describe_short_rows(ring.stage() + own_weights);
    const std::uint64_t inputs = ptx::describe_operand(ring.stage() + pair * p.stage.input_bytes);
#pragma unroll
    for (std::uint64_t quarter = 0; quarter < 4; ++quarter) {
      ptx::wgmma_e4m3(sums, weights + quarter / 2 * (p.stage.weight_stride / 16U) + quarter % 2 * 2,
                      inputs + 2 * quarter, adds || quarter > 0);
    }
  }

  /// The lane's scales in one of the stage's blocks, for each value of a piece.
  __device__ __forceinline__ static float4 scales_in(const SkinnyParams& p, const Ring& ring, int warp, int block) {
    const int offset = p.stage.tails + warp * p.stage.tail_bytes + block * TileLayout::kMostTailBytes;
    const char* tail = ptx::shared_memory() + (ring.stage() - ptx::shared_base() + offset);
    const float2 two = reinterpret_cast<const float2*>(tail)[gpu::lane_index() / 4];
    return {two.x, two.x, two.y, two.y};
  }

  template <int kPieces>
  __device__ __forceinline__ static void multiply_rows(const SkinnyParams& p, Ring& ring, int warp,
                                                       float4 (&sums)[kPieces]) {
    constexpr int kStageSteps = kSteps<8 * kPieces>;
    ring.await_full();
    const float4 scales = scales_in(p, ring, warp, 0);
    ptx::SharedAddress previous = 0;
#pragma unroll 1
    for (int step = 0; step == 0 || step < p.steps; step += kStageSteps, ring.advance()) {
      ring.await_full();
      ptx::begin_products();
#pragma unroll
      for (int pair = 0; pair < kStageSteps / 2; ++pair) start_pair(p, ring, warp, pair, step > 0 || pair > 0, sums);
      ptx::commit_products();
      ptx::await_products<1>();
      if (step > 0) gpu::wgmma::arrive_as_warp(previous);
      previous = ring.free();
    }
    ptx::await_products<0>(sums);
    gpu::wgmma::arrive_as_warp(previous);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) sums[i] = sums[i] * scales;
  }

  /// The pairs of kStages stages have sums of their own, so that they share one pause. ptxas lets no product run on
  /// into a loop's next round while other sums are read.
  template <int kStages, int kPieces>
  __device__ __forceinline__ static void multiply_stages(const SkinnyParams& p, Ring& ring, int warp,
                                                         float4 (&totals)[kPieces]) {
    constexpr int kPairs = kSteps<8 * kPieces> / 2;
    const int shift = p.linear.weight.tiles.block_shift;
    float4 sums[kStages * kPairs][kPieces] = {};
    float4 scales[kStages * kPairs];
    ptx::SharedAddress taken[kStages];
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage, ring.advance()) {
      ring.await_full();
      ptx::begin_products();
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        start_pair(p, ring, warp, pair, false, sums[stage * kPairs + pair]);
        scales[stage * kPairs + pair] = scales_in(p, ring, warp, 2 * pair >> shift);
      }
      ptx::commit_products();
      taken[stage] = ring.free();
    }
    ptx::await_products<0>();
#pragma unroll
    for (const ptx::SharedAddress stage : taken) gpu::wgmma::arrive_as_warp(stage);
#pragma unroll
    for (int pair = 0; pair < kStages * kPairs; ++pair) {
      ptx::settle(sums[pair]);
#pragma unroll
      for (int i = 0; i < kPieces; ++i) totals[i] = add_block(totals[i], sums[pair][i], scales[pair]);
    }
  }

  template <int kPieces>
  __device__ __forceinline__ static void multiply_blocks(const SkinnyParams& p, Ring& ring, int warp,
                                                         float4 (&totals)[kPieces]) {
    int left = divide_up(p.steps, kSteps<8 * kPieces>);
    // A short ring cannot spare a stage while it waits for the next.
    if (kPieces == 2 && p.stages >= 8) {
#pragma unroll 1
      for (; left >= 2; left -= 2) multiply_stages<2>(p, ring, warp, totals);
    }
#pragma unroll 1
    for (; left > 0; --left) multiply_stages<1>(p, ring, warp, totals);
  }

  template <int kPieces>
  __device__ __forceinline__ static void multiply(const SkinnyParams& p, const SkinnyTile& tile, Ring& ring, int warp,
                                                  float4 (&sums)[kPieces]) {
    const float* input_scales = Fp8Inputs::in_scratch(p.linear).scales;
    float2 row_scales[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int row = tile.row + 8 * i + gpu::lane_index() % 4 * 2;
      row_scales[i] = {input_scales[min(row, p.linear.rows - 1)], input_scales[min(row + 1, p.linear.rows - 1)]};
    }
    if constexpr (kHasBlocks) {
      multiply_blocks(p, ring, warp, sums);
    } else {
      multiply_rows(p, ring, warp, sums);
    }
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      sums[i] = sums[i] * float4{row_scales[i].x, row_scales[i].y, row_scales[i].x, row_scales[i].y};
    }
  }
};

}  // namespace

void skinny_fp8_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling) {
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    const auto launch =
        params.weight.blocks() > 1 ? launch_skinny<T, Fp8Weights<true>> : launch_skinny<T, Fp8Weights<false>>;
    launch(queue, params, tiling);
  });
}

}  // namespace unspool::cuda::wgmma
