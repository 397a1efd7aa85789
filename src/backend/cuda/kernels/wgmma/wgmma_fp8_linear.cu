// Prefill's GEMM on Hopper's 8-bit tensor cores, for an FP8 weight.

#include "backend/cuda/kernels/wgmma/tall_tiles.cuh"

namespace unspool::cuda::wgmma {
namespace {

using gpu::wgmma::Schedule;

constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kTileBytes = plane_bytes(8);

struct Params {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  LinearParams linear;
  const float* input_scales;
  /// Each of its steps is a stage, which has two of the weight's.
  Schedule schedule;
};

template <class Shape>
__device__ __forceinline__ void multiply(Consumer& consumer, int stages, typename Shape::Sums& sums) {
  consumer.take(stages, sums, [&](ptx::SharedAddress rows, ptx::SharedAddress columns, bool is_first) {
    const std::uint64_t a = ptx::describe_operand(rows);
    const std::uint64_t b = ptx::describe_short_rows(columns);
    constexpr int kSecondStep = Shape::kColumns / kPanel * kTileBytes / 16;
#pragma unroll
    for (std::uint64_t quarter = 0; quarter < 4; ++quarter) {
      ptx::wgmma_e4m3(sums, a + 2 * quarter, b + quarter / 2 * kSecondStep + quarter % 2 * 2, !is_first || quarter > 0);
    }
  });
}

/// A lane's scales for the two pieces of each panel, in the block that has a step.
template <class Shape>
class ColumnScales {
 public:
  __device__ __forceinline__ ColumnScales(const PackedMatrix& weight, const Tile& tile, int step) {
    const int first = tile.column / kPanel;
    const char* tail = weight.tail(first, step) + gpu::lane_index() % 4 * sizeof(float4);
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      at_[i] = load4(
          reinterpret_cast<const float*>(row_of(tail, min(i, weight.panels() - 1 - first), weight.panel_bytes())));
    }
  }

  __device__ __forceinline__ float4 of_piece(int piece) const {
    const float4 four = at_[piece / 2];
    return piece % 2 == 0 ? float4{four.x, four.z, four.x, four.z} : float4{four.y, four.w, four.y, four.w};
  }

 private:
  static constexpr int kPanels = Shape::kColumns / kPanel;

  float4 at_[kPanels];
};

/// The sum over the blocks of each one's product times its scale.
template <class Shape>
__device__ __forceinline__ void multiply_blocks(const Params& p, const Tile& tile, Consumer& consumer,
                                                typename Shape::Sums& sums) {
  constexpr int kPieces = Shape::kColumns / 8;
  const int block_stages = 1 << (p.linear.weight.tiles.block_shift - 1);
  float4 totals[kPieces] = {};
#pragma unroll 1
  for (int stage = 0; stage < p.schedule.steps; stage += block_stages) {
    const ColumnScales<Shape> scales(p.linear.weight, tile, 2 * stage);
    multiply<Shape>(consumer, min(block_stages, p.schedule.steps - stage), sums);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float4 scale = scales.of_piece(i);
      totals[i] = {fmaf(sums[i].x, scale.x, totals[i].x), fmaf(sums[i].y, scale.y, totals[i].y),
                   fmaf(sums[i].z, scale.z, totals[i].z), fmaf(sums[i].w, scale.w, totals[i].w)};
    }
  }
#pragma unroll
  for (int i = 0; i < kPieces; ++i) sums[i] = totals[i];
}

/// input * weight^T and its epilogue, from codes and scales on both sides.
///
/// It is tall_linear_kernel() with 128 codes in a stage's rows. Where a weight's row has one scale, that waits for the
/// epilogue. Scales for blocks take a second set of sums, and a pause after each block, which the other warpgroup
/// fills. Tensor cores are the limit.
template <class T, class Shape, bool kHasBlocks>
__global__ void __launch_bounds__(gpu::wgmma::kThreads, 1) fp8_linear_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  ptx::release_successor();
  const auto load = [&](const Tile& tile, int stage, const gpu::wgmma::Delivery& to) {
    to.rows(0, p.input, {stage * gpu::kTileDepth, tile.row, 0});
#pragma unroll
    for (int box = 0; box < 4; ++box) {
      to.columns(
          box % 2, box * kHalfPanels<Shape> * kTileBytes, p.weight,
          {(2 * stage + box / 2) * (kTileBytes / kWordBytes), tile.column / kPanel + box % 2 * kHalfPanels<Shape>, 0});
    }
    prefetch_addends<Shape>(p.linear, tile, p.schedule.steps - stage);
  };
  gpu::wgmma::run_tiles<Shape>(p.schedule, load, [&](const Tile& tile, Consumer& consumer, typename Shape::Sums& sums) {
    constexpr int kPieces = Shape::kColumns / 8;
    const auto scale_of = [&](int row) { return p.input_scales[min(tile.row + row, p.linear.rows - 1)]; };
    const float upper = scale_of(gpu::lane_index() / 4);
    const float lower = scale_of(gpu::lane_index() / 4 + 8);
    if constexpr (kHasBlocks) {
      multiply_blocks<Shape>(p, tile, consumer, sums);
    } else {
      const ColumnScales<Shape> scales(p.linear.weight, tile, 0);
      multiply<Shape>(consumer, p.schedule.steps, sums);
#pragma unroll
      for (int i = 0; i < kPieces; ++i) sums[i] = sums[i] * scales.of_piece(i);
    }
#pragma unroll
    for (float4& piece : sums) piece = piece * float4{upper, upper, lower, lower};
    finish_tile<T>(p.linear, tile, sums, consumer);
  });
}

template <int kColumns>
Schedule schedule_of(const gpu::Queue& queue, const LinearParams& p) {
  return Schedule::of<TallShape<kColumns>>(p.rows, p.weight.rows, p.weight.columns / 2, 1, queue.limits);
}

/// The busiest multiprocessor's time, in which a tile also pays for reading its rows.
template <int kColumns>
int busiest_load(const gpu::Queue& queue, const LinearParams& p) {
  const Schedule schedule = schedule_of<kColumns>(queue, p);
  return divide_up(schedule.count(), queue.limits.multiprocessors / schedule.cluster) * (kColumns + 48);
}

template <int kColumns, bool kHasBlocks = false>
void launch_tiles(const gpu::Queue& queue, Format format, const LinearParams& p) {
  using Shape = TallShape<kColumns>;
  const Fp8Inputs inputs = Fp8Inputs::in_scratch(p);
  const Params params{map_rows(inputs.codes, p.rows, p.weight.columns, Tiling::kTallRows),
                      map_tiles(p.weight, kHalfPanels<Shape>), p, inputs.scales, schedule_of<kColumns>(queue, p)};
  with_half_type(format, [&](auto type) {
    gpu::launch("wgmma::fp8_linear", fp8_linear_kernel<decltype(type), Shape, kHasBlocks>,
                params.schedule.template launch_shape<Shape>(queue.limits), queue, params);
  });
}

}  // namespace

void fp8_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  if (params.weight.blocks() > 1) return launch_tiles<128, true>(queue, format, params);
  const int wide = busiest_load<256>(queue, params);
  const int medium = busiest_load<192>(queue, params);
  const int narrow = busiest_load<128>(queue, params);
  const auto launch = wide <= std::min(medium, narrow) ? launch_tiles<256>
                      : medium <= narrow               ? launch_tiles<192>
                                                       : launch_tiles<128>;
  launch(queue, format, params);
}

}  // namespace unspool::cuda::wgmma
