// The GEMM for many rows on Hopper's 8-bit tensor cores, for an FP8 weight.

#include "backend/cuda/kernels/wgmma/fp8_sums.cuh"
#include "backend/cuda/kernels/wgmma/tall_tiles.cuh"

namespace unspool::cuda::wgmma {
namespace {

using gpu::wgmma::Schedule;

constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kTileBytes = plane_bytes(8);

/// For scales by block, a stage ends with two blocks' tails for each panel, of which it uses the first.
constexpr int kTailsStride = 2 * TileLayout::kMostTailBytes;
using BlockedShape = gpu::wgmma::BlockShape<128, 5, TallSlab::kBytes, 128 / kPanel * kTailsStride>;
constexpr int kTails = BlockedShape::kColumns * gpu::kTileRowBytes;

struct Params {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  gpu::TensorMap tails;
  LinearParams linear;
  const float* input_scales;
  /// Each of its steps is a stage, which has two of the weight's.
  Schedule schedule;
};

template <int kPieces>
__device__ __forceinline__ void start_products(ptx::SharedAddress rows, ptx::SharedAddress columns, bool is_first,
                                               float4 (&sums)[kPieces]) {
  const std::uint64_t a = ptx::describe_operand(rows);
  const std::uint64_t b = ptx::describe_short_rows(columns);
  constexpr int kSecondStep = 8 * kPieces / kPanel * kTileBytes / 16;
#pragma unroll
  for (std::uint64_t quarter = 0; quarter < 4; ++quarter) {
    ptx::wgmma_e4m3(sums, a + 2 * quarter, b + quarter / 2 * kSecondStep + quarter % 2 * 2, !is_first || quarter > 0);
  }
}

/// A lane's scales for the two pieces of each panel.
template <int kPieces>
class ColumnScales {
 public:
  /// From the tails of `panels` panels, `stride` bytes apart.
  __device__ __forceinline__ void load(const char* first, int stride, int panels) {
#pragma unroll
    for (int i = 0; i < kPieces / 2; ++i) {
      at_[i] = reinterpret_cast<const float4*>(row_of(first, min(i, panels - 1), stride))[gpu::lane_index() % 4];
    }
  }

  __device__ __forceinline__ float4 of_piece(int piece) const {
    const float4 four = at_[piece / 2];
    return piece % 2 == 0 ? float4{four.x, four.z, four.x, four.z} : float4{four.y, four.w, four.y, four.w};
  }

 private:
  float4 at_[kPieces / 2];
};

template <int kPieces>
__device__ __forceinline__ void multiply_rows(const Params& p, const Tile& tile, Consumer& consumer,
                                              float4 (&sums)[kPieces]) {
  const PackedMatrix& weight = p.linear.weight;
  ColumnScales<kPieces> scales;
  scales.load(weight.tail(tile.column / kPanel, 0), weight.panel_bytes(), weight.panels() - tile.column / kPanel);
  consumer.take(p.schedule.steps, sums, [&](ptx::SharedAddress rows, ptx::SharedAddress columns, bool is_first) {
    start_products(rows, columns, is_first, sums);
  });
#pragma unroll
  for (int i = 0; i < kPieces; ++i) sums[i] = sums[i] * scales.of_piece(i);
}

/// The sum over the stages of each one's product times its block's scale.
template <int kPieces>
__device__ __forceinline__ void multiply_blocks(const Params& p, Consumer& consumer, float4 (&sums)[kPieces]) {
  float4 totals[kPieces] = {};
#pragma unroll 1
  for (int stage = 0; stage < p.schedule.steps; ++stage) {
    ColumnScales<kPieces> scales;
    consumer.take(1, sums, [&](ptx::SharedAddress rows, ptx::SharedAddress columns, bool is_first) {
      start_products(rows, columns, is_first, sums);
      scales.load(ptx::shared_memory() + (columns + kTails - ptx::shared_base()), kTailsStride, kPieces);
    });
#pragma unroll
    for (int i = 0; i < kPieces; ++i) totals[i] = add_block(totals[i], sums[i], scales.of_piece(i));
  }
#pragma unroll
  for (int i = 0; i < kPieces; ++i) sums[i] = totals[i];
}

/// input * weight^T and its epilogue, from codes and scales on both sides.
///
/// It is tall_linear_kernel() with 128 codes in a stage's rows. Where a weight's row has one scale, that waits for the
/// epilogue. Scales for blocks take a second set of sums, and a pause after each stage, which the other warpgroup
/// fills. Tensor cores are the limit.
template <class T, class Shape>
__global__ void __launch_bounds__(gpu::wgmma::kThreads, 1) fp8_linear_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  constexpr bool kHasBlocks = std::is_same_v<Shape, BlockedShape>;
  ptx::release_successor();
  const auto load = [&](const Tile& tile, int stage, const gpu::wgmma::Delivery& to) {
    to.rows(0, p.input, {stage * gpu::kTileDepth, tile.row, 0});
#pragma unroll
    for (int box = 0; box < 4; ++box) {
      to.columns(
          box % 2, box * kHalfPanels<Shape> * kTileBytes, p.weight,
          {(2 * stage + box / 2) * (kTileBytes / kWordBytes), tile.column / kPanel + box % 2 * kHalfPanels<Shape>, 0});
    }
    if constexpr (kHasBlocks) {
      const int block = 2 * stage >> p.linear.weight.tiles.block_shift;
      to.rows(Tiling::kTallRows * gpu::kTileRowBytes + kTails, p.tails,
              {block * (TileLayout::kMostTailBytes / kWordBytes), tile.column / kPanel, 0});
    }
    prefetch_addends<Shape>(p.linear, tile, p.schedule.steps - stage);
  };
  gpu::wgmma::run_tiles<Shape>(p.schedule, load, [&](const Tile& tile, Consumer& consumer, typename Shape::Sums& sums) {
    const auto scale_of = [&](int row) { return p.input_scales[min(tile.row + row, p.linear.rows - 1)]; };
    const float upper = scale_of(gpu::lane_index() / 4);
    const float lower = scale_of(gpu::lane_index() / 4 + 8);
    if constexpr (kHasBlocks) {
      multiply_blocks(p, consumer, sums);
    } else {
      multiply_rows(p, tile, consumer, sums);
    }
#pragma unroll
    for (float4& piece : sums) piece = piece * float4{upper, upper, lower, lower};
    finish_tile<T>(p.linear, tile, sums, consumer);
  });
}

template <class Shape>
void launch_tiles(const gpu::Queue& queue, Format format, const LinearParams& p) {
  const Fp8Inputs inputs = Fp8Inputs::in_scratch(p);
  const Params params{map_rows(inputs.codes, p.rows, p.weight.columns, Tiling::kTallRows),
                      map_tiles(p.weight, kHalfPanels<Shape>),
                      map_tails(p.weight, kTailsStride, Shape::kColumns / kPanel),
                      p,
                      inputs.scales,
                      Schedule::of<Shape>(p.rows, p.weight.rows, p.weight.columns / 2, 1, queue.limits)};
  with_half_type(format, [&](auto type) {
    gpu::launch("wgmma::tall_fp8_linear", fp8_linear_kernel<decltype(type), Shape>,
                params.schedule.template launch_shape<Shape>(queue.limits), queue, params);
  });
}

}  // namespace

void tall_fp8_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling) {
  const auto launch = params.weight.blocks() > 1 ? launch_tiles<BlockedShape>
                      : tiling.columns == 256    ? launch_tiles<TallShape<256>>
                      : tiling.columns == 192    ? launch_tiles<TallShape<192>>
                                                 : launch_tiles<TallShape<128>>;
  launch(queue, format, params);
}

}  // namespace unspool::cuda::wgmma
