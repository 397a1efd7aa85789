// The skinny product for a 16-bit weight, which the tensor cores read from shared memory.

#include "backend/cuda/kernels/wgmma/skinny_kernel.cuh"

namespace unspool::cuda::wgmma {
namespace {

struct FloatWeights {
  static constexpr bool kIsQuantised = false;
  static constexpr bool kIsFp8 = false;
  static constexpr int kMostRowsInPair = 32;
  template <int kRows>
  static constexpr int kSteps = 1;
  template <class T>
  static constexpr float kUnit = 1;

  template <class T, int kPieces>
  __device__ __forceinline__ static void multiply(const SkinnyParams& p, Ring& ring, int warp, int first, int end,
                                                  float4 (&sums)[kPieces]) {
    const int own_weights = p.stage.weights + warp / 4 * 4 * kFloatTileBytes;
    ptx::SharedAddress previous = 0;
    ptx::settle(sums);
#pragma unroll 1
    for (int step = first; step == first || step < end; ++step, ring.advance()) {
      const std::uint64_t weights = ptx::describe_operand(ring.stage() + own_weights);
      const std::uint64_t inputs = ptx::describe_operand(ring.stage());
      ring.await_full();
      ptx::begin_products();
#pragma unroll
      for (std::uint64_t quarter = 0; quarter < 4; ++quarter) {
        ptx::wgmma<T, false, false>(sums, weights + 2 * quarter, inputs + 2 * quarter, true);
      }
      ptx::commit_products();
      ptx::await_products<1>();
      if (step > first) gpu::wgmma::arrive_as_warp(previous);
      previous = ring.free();
    }
    ptx::await_products<0>(sums);
    gpu::wgmma::arrive_as_warp(previous);
  }
};

}  // namespace

void skinny_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling) {
  with_half_type(format, [&](auto type) { launch_skinny<decltype(type), FloatWeights>(queue, params, tiling); });
}

}  // namespace unspool::cuda::wgmma
