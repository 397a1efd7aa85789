#pragma once

// The skinny product for a quantised weight, which each warp dequantises in registers. It has a kernel for each kind of
// code, so each dtype is compiled in a file of its own.

#include <array>
#include <utility>

#include "backend/cuda/kernels/mma/quantised_operand.cuh"
#include "backend/cuda/kernels/wgmma/skinny_kernel.cuh"

namespace unspool::cuda::wgmma {

template <class Kind>
struct QuantisedWeights {
  static constexpr bool kIsQuantised = true;
  static constexpr bool kIsFp8 = false;
  static constexpr int kMostRowsInPair = 16;
  /// The four lanes with the same rows share the decoding of a stage's scales.
  template <int kRows>
  static constexpr int kSteps = kRows <= 32 ? 4 : 2;
  template <class T>
  static constexpr float kUnit = mma::kOperandUnit<T>;

  /// Each step is dequantised while the one before it is multiplied.
  template <class T, int kPieces>
  __device__ __forceinline__ static void multiply(const SkinnyParams& p, Ring& ring, int warp, int first, int end,
                                                  float4 (&sums)[kPieces]) {
    constexpr int kStageSteps = kSteps<8 * kPieces>;
    const TileLayout& layout = p.linear.weight.tiles;
    const int lane = gpu::lane_index();
    uint4 operands[2][4];
    ptx::SharedAddress previous = 0;
    ptx::settle(sums);
#pragma unroll 1
    for (int step = first;; step += kStageSteps, ring.advance()) {
      const int steps = min(kStageSteps, end - step);
      const char* stage = mma::shared_pointer(ring.stage());
      const auto tile_of = [&](int i) {
        return stage + p.stage.weights + i * p.stage.weight_stride + warp * layout.bytes;
      };
      const int own_step = min(lane % kStageSteps, steps - 1);
      const int own_block = ((step + own_step) >> layout.block_shift) - (step >> layout.block_shift);
      const char* own_tail = stage + p.stage.tails + warp * p.stage.tail_bytes + own_block * layout.tail_bytes;
      ring.await_full();
      LaneCodes codes[2];
      codes[0].template load<Kind>(tile_of(0), lane);
      const mma::TileScales<T, Kind> own(layout.format, lane, tile_of(own_step), own_tail);
      mma::TileScales<T, Kind> scales[2] = {own.of_neighbour(lane, 0)};
#pragma unroll
      for (int i = 0; i < kStageSteps; ++i) {
        // What this reads past the last step is not used.
        if (const int next = i + 1; next < kStageSteps) {
          codes[next % 2].template load<Kind>(tile_of(next), lane);
          scales[next % 2] = own.of_neighbour(lane, next);
        }
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
          operands[i % 2][quarter] = scales[i % 2].operand(codes[i % 2], quarter, layout);
        }
        ptx::settle(operands[i % 2]);
        const std::uint64_t inputs = ptx::describe_operand(ring.stage() + i * p.stage.input_bytes);
        ptx::begin_products();
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
          ptx::wgmma_from_registers<T, false>(sums, operands[i % 2][quarter], inputs + 2U * quarter, true);
        }
        ptx::commit_products();
        ptx::await_products<1>();
        if (i == 0 && step > first) gpu::wgmma::arrive_as_warp(previous);
        // Not a break: the assembler must see that no product still reads the operands that are written next.
        if (step + i + 1 < end) continue;
        ptx::await_products<0>(sums);
        gpu::wgmma::arrive_as_warp(ring.free());
        return ring.advance();
      }
      previous = ring.free();
    }
  }
};

template <class T, int... kKinds>
void launch_kind(const gpu::Queue& queue, const LinearParams& params, const Tiling& tiling,
                 std::integer_sequence<int, kKinds...> /*all*/) {
  const std::array launches = {&launch_skinny<T, QuantisedWeights<Kind<static_cast<CodeKind>(kKinds), true>>>...};
  launches[static_cast<int>(params.weight.tiles.kind)](queue, params, tiling);
}

template <class T>
void skinny_quantised_linear(const gpu::Queue& queue, const LinearParams& params, const Tiling& tiling) {
  launch_kind<T>(queue, params, tiling, std::make_integer_sequence<int, static_cast<int>(CodeKind::kZeroInt8) + 1>{});
}

}  // namespace unspool::cuda::wgmma
