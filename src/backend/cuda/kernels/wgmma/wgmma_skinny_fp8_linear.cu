// The skinny product on 8-bit tensor cores, with the bits of the tall one.

#include "backend/cuda/kernels/wgmma/fp8_sums.cuh"
#include "backend/cuda/kernels/wgmma/skinny_kernel.cuh"

namespace unspool::cuda::wgmma {
namespace {

struct Fp8Weights {
  static constexpr bool kIsQuantised = true;
  static constexpr bool kIsFp8 = true;
  static constexpr int kMostRowsInPair = 32;
  template <int kRows>
  static constexpr int kSteps = 2;

  /// The sum over the blocks of each one's product times its scale, and then times each row's.
  template <int kPieces>
  __device__ __forceinline__ static void multiply(const SkinnyParams& p, const SkinnyTile& tile, Ring& ring, int warp,
                                                  float4 (&totals)[kPieces]) {
    const int lane = gpu::lane_index();
    const float* input_scales = Fp8Inputs::in_scratch(p.linear).scales;
    float2 row_scales[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int row = tile.row + 8 * i + lane % 4 * 2;
      row_scales[i] = {input_scales[min(row, p.linear.rows - 1)], input_scales[min(row + 1, p.linear.rows - 1)]};
    }
    const char* own_tail = ptx::shared_memory() + p.stage.tails + warp * p.stage.tail_bytes + lane / 4 * sizeof(float2);
    const int block_steps = 1 << p.linear.weight.tiles.block_shift;
    float4 sums[kPieces] = {};
#pragma unroll 1
    for (int first = 0; first < p.steps; first += block_steps) {
      const int end = min(first + block_steps, p.steps);
      ptx::SharedAddress previous = 0;
      float2 scales{};
#pragma unroll 1
      for (int step = first; step == first || step < end; step += 2, ring.advance()) {
        const std::uint64_t inputs = ptx::describe_operand(ring.stage());
        const std::uint64_t weights =
            ptx::describe_short_rows(ring.stage() + p.stage.weights + warp / 4 * 4 * plane_bytes(8));
        ring.await_full();
        scales = *reinterpret_cast<const float2*>(own_tail + (ring.stage() - ptx::shared_base()));
        ptx::begin_products();
#pragma unroll
        for (std::uint64_t quarter = 0; quarter < 4; ++quarter) {
          ptx::wgmma_e4m3(sums, weights + quarter / 2 * (p.stage.weight_stride / 16U) + quarter % 2 * 2,
                          inputs + 2 * quarter, step > first || quarter > 0);
        }
        ptx::commit_products();
        ptx::await_products<1>();
        if (step > first) gpu::wgmma::arrive_as_warp(previous);
        previous = ring.free();
      }
      ptx::await_products<0>(sums);
      gpu::wgmma::arrive_as_warp(previous);
#pragma unroll
      for (int i = 0; i < kPieces; ++i)
        totals[i] = add_block(totals[i], sums[i], {scales.x, scales.x, scales.y, scales.y});
    }
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      totals[i] = totals[i] * float4{row_scales[i].x, row_scales[i].y, row_scales[i].x, row_scales[i].y};
    }
  }
};

}  // namespace

void skinny_fp8_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling) {
  with_half_type(format, [&](auto type) { launch_skinny<decltype(type), Fp8Weights>(queue, params, tiling); });
}

}  // namespace unspool::cuda::wgmma
