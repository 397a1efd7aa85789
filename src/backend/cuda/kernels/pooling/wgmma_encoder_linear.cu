// An encoder's products on Hopper, on the main loop of gpu/gemm/wgmma_main_loop.cuh.

#include "backend/cuda/kernels/pooling/gelu.cuh"
#include "backend/cuda/kernels/pooling/kernels.h"
#include "unspool/gpu/gemm/wgmma_main_loop.cuh"

namespace unspool::cuda {
namespace {

namespace hopper = gpu::wgmma;

/// A box of the output is a warp's 16 rows of 64 columns. Each warp has room for two.
constexpr int kOutputBoxBytes = 16 * gpu::kTileRowBytes;
template <int kColumns>
using ShapeOf = hopper::BlockShape<kColumns, 4, 2 * kOutputBoxBytes>;

constexpr int kWeightTileBytes = PackedMatrix::kTileValues * 2;
/// The TMA moves a packed weight as words of 8 bytes.
constexpr int kWeightTileWords = kWeightTileBytes / 8;

struct EncoderMaps {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  gpu::TensorMap output;
  const float* bias;
  int columns;
  hopper::Schedule schedule;
};

/// `buffer` is the one of the two that the warp fills next.
template <class T, int kColumns, bool kGelu>
__device__ __forceinline__ void store_boxes(const EncoderMaps& p, const hopper::Tile& tile,
                                            const float4 (&sums)[kColumns / 8], const hopper::Staging& staging,
                                            int& buffer) {
  const int lane = gpu::lane_index();
#pragma unroll
  for (int box = 0; box < kColumns / 64; ++box) {
    const int left = tile.column + 64 * box;
    // A box past the last column is not stored, and may read any bias.
    const float* biases = p.bias + min(left, p.columns - 64) + lane % 4 * 2;
    float4 values[gpu::kChunksInRow];
#pragma unroll
    for (int chunk = 0; chunk < gpu::kChunksInRow; ++chunk) {
      const float2 bias = *reinterpret_cast<const float2*>(biases + 8 * chunk);
      const float4 y = sums[box * gpu::kChunksInRow + chunk] + float4{bias.x, bias.y, bias.x, bias.y};
      values[chunk] = kGelu ? short_gelu(y) : y;
    }
    ptx::await_stores<1>();
    ptx::sync_warp();
#pragma unroll
    for (int chunk = 0; chunk < gpu::kChunksInRow; ++chunk) {
      char* upper = staging.pointer + buffer + gpu::tile_offset(lane / 4, chunk) + lane % 4 * 4;
      store2(reinterpret_cast<T*>(upper), values[chunk].x, values[chunk].y);
      store2(reinterpret_cast<T*>(upper + kOutputBoxBytes / 2), values[chunk].z, values[chunk].w);
    }
    ptx::fence_for_store();
    ptx::sync_warp();
    if (lane == 0) ptx::store_box(p.output, {left, tile.row, 0}, staging.address + buffer);
    buffer ^= kOutputBoxBytes;
  }
}

/// Persistent, warp-specialised GEMM: input * weight^T + bias, with or without GELU.
///
/// Blocks and barriers are those of the main loop. The epilogue works on the sums where they are, and the TMA stores
/// its results while the next tile is multiplied. Tensor cores are the limit, and for a K of 384 the epilogue.
template <class T, int kColumns, bool kGelu>
__global__ void __launch_bounds__(hopper::kThreads, 1)
    encoder_linear_kernel(const UNSPOOL_GRID_CONSTANT EncoderMaps p) {
  constexpr int kHalfPanels = kColumns / 2 / PackedMatrix::kPanelRows;
  ptx::release_successor();
  int buffer = 0;
  hopper::main_loop<T, ShapeOf<kColumns>>(
      p.schedule,
      [&](const hopper::Tile& tile, int step, const hopper::Delivery& to) {
        const int panel = tile.column / PackedMatrix::kPanelRows;
        to.rows(0, p.input, {step * gpu::kTileDepth, tile.row, 0});
        to.columns(0, 0, p.weight, {step * kWeightTileWords, panel, 0});
        to.columns(1, kHalfPanels * kWeightTileBytes, p.weight, {step * kWeightTileWords, panel + kHalfPanels, 0});
      },
      [&](const hopper::Tile& tile, const float4(&sums)[kColumns / 8], const hopper::Staging& staging) {
        store_boxes<T, kColumns, kGelu>(p, tile, sums, staging, buffer);
      });
}

template <int kColumns>
void launch_encoder_tiles(const gpu::Queue& queue, Format format, const EncoderLinearParams& p) {
  const std::int64_t input_bytes = std::int64_t{p.weight.columns} * 2;
  const std::int64_t output_bytes = std::int64_t{p.weight.rows} * 2;
  const std::int64_t panel_bytes = input_bytes * PackedMatrix::kPanelRows;
  const EncoderMaps maps{
      gpu::map_tensor(
          {p.input, 2, {p.weight.columns, p.rows, 1}, {input_bytes, input_bytes}, {gpu::kTileDepth, hopper::kRows}}),
      gpu::map_tensor({p.weight.data,
                       8,
                       {panel_bytes / 8, p.weight.panels(), 1},
                       {panel_bytes, panel_bytes},
                       {kWeightTileWords, kColumns / 2 / PackedMatrix::kPanelRows},
                       false}),
      gpu::map_tensor({p.output, 2, {p.weight.rows, p.rows, 1}, {output_bytes, output_bytes}, {64, 16}}),
      p.bias,
      p.weight.rows,
      hopper::Schedule::of<ShapeOf<kColumns>>(p.rows, p.weight.rows, p.weight.columns, 1, queue.limits)};
  with_half_type(format, [&](auto type) {
    using T = decltype(type);
    gpu::launch("wgmma_encoder_linear",
                p.has_gelu ? encoder_linear_kernel<T, kColumns, true> : encoder_linear_kernel<T, kColumns, false>,
                maps.schedule.template launch_shape<ShapeOf<kColumns>>(queue.limits), queue, maps);
  });
}

}  // namespace

void wgmma_encoder_linear(const gpu::Queue& queue, Format format, const EncoderLinearParams& params) {
  // The columns that the busiest multiprocessor makes.
  const auto load = [&](int columns) {
    const int tiles = divide_up(params.rows, hopper::kRows) * divide_up(params.weight.rows, columns);
    return divide_up(tiles, queue.limits.multiprocessors) * columns;
  };
  (10 * load(192) < 9 * load(256) ? launch_encoder_tiles<192> : launch_encoder_tiles<256>)(queue, format, params);
}

}  // namespace unspool::cuda
