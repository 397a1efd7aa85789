// The grouped product without tensor cores.

#include "backend/cuda/kernels/experts/group_epilogue.cuh"
#include "backend/cuda/kernels/packed_matrix.cuh"
#include "backend/cuda/kernels/quantised/floats.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::simt {
namespace {

constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kWarps = kPadding / kPanel;

/// Four columns of each of a lane's two weight rows, lane / 4 and eight further on.
struct Piece {
  float4 upper;
  float4 lower;
};

// Each of the next two is a lane's share of one tile, in four pieces, and knows which inputs a piece meets.

template <class T>
struct FloatTile {
  /// What the sums must be multiplied by.
  static constexpr float kFactor = 1;

  __device__ __forceinline__ static FloatTile of(const PackedMatrix& weight, int panel, int step) {
    FloatTile tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = chunk_in_tile(gpu::lane_index() / 4 + i % 2 * 8, gpu::lane_index() % 4 + i / 2 * 4);
      tile.chunks[i] = Chunk<T>::of_weight(weight.tile<T>(panel, step) + offset);
    }
    return tile;
  }

  __device__ __forceinline__ void unpack(const PackedMatrix& /*weight*/, Piece (&pieces)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) pieces[i] = {chunks[i / 2 * 2].half(i % 2), chunks[i / 2 * 2 + 1].half(i % 2)};
  }

  __device__ __forceinline__ static float4 inputs(const float* step, int i) {
    return ptx::load_input(reinterpret_cast<const float4*>(step) + (gpu::lane_index() % 4 + i / 2 * 4) * 2 + i % 2);
  }

  Chunk<T> chunks[4];
};

struct CodeTile {
  static constexpr float kFactor = kShrunk;

  __device__ __forceinline__ static CodeTile of(const PackedMatrix& weight, int panel, int step) {
    const int lane = gpu::lane_index();
    const char* from = weight.quantised_tile(panel, step);
    CodeTile tile{};
    with_kind<false>(weight.tiles.kind, [&](auto kind) { tile.codes.load<decltype(kind)>(from, lane); });
    tile.scales.load(weight.tiles, from, weight.tail(panel, step), lane, lane % 2);
    return tile;
  }

  __device__ __forceinline__ void unpack(const PackedMatrix& weight, Piece (&pieces)[4]) const {
    const int lane = gpu::lane_index();
    with_kind<false>(weight.tiles.kind, [&](auto kind) {
      const HalfScales<decltype(kind)> own(weight.tiles.format, scales, lane, lane % 2);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        own.dequantise(codes, weight.tiles, half, (lane & 30) | half, [&](int quarter, float4 upper, float4 lower) {
          pieces[quarter] = {upper, lower};
        });
      }
    });
  }

  __device__ __forceinline__ static float4 inputs(const float* step, int quarter) {
    const float2* pairs = reinterpret_cast<const float2*>(step) + 8 * quarter + gpu::lane_index() % 4;
    const float2 left = ptx::load_input(pairs);
    const float2 right = ptx::load_input(pairs + 4);
    return {left.x, left.y, right.x, right.y};
  }

  LaneCodes codes;
  ScaleBits scales;
};

using Sums = float[kWarps][kFewestTileRows][kPanel];

/// Each tile's rows times its expert's weight in fp32, and the epilogue.
///
/// A warp takes one panel of 16 outputs for one tile of up to eight rows. Weights go straight to registers, one step
/// ahead, and inputs come from the L1 cache. Four lanes share each sum, and there is no barrier. Memory bandwidth is
/// the limit for a row or two, and loading the inputs for more.
template <class Weights>
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) grouped_kernel(GroupedParams p) {
  ptx::release_successor();
  const PackedMatrix& weight = p.weight.all;
  const int lane = gpu::lane_index();
  const auto across = static_cast<unsigned>(p.weight.panels_each() / kWarps);
  const int own_panel = static_cast<int>(blockIdx.x % across) * kWarps + gpu::warp_index();
  ptx::await_predecessor();
  const GroupTile tile = p.tiles[blockIdx.x / across];
  if (tile.rows == 0) return;

  const int panel = tile.group * p.weight.panels_each() + own_panel;
  const float* input = row_of(static_cast<const float*>(p.input), tile.first_row, weight.columns);
  float2 sums[kFewestTileRows] = {};
  Weights next = Weights::of(weight, panel, 0);
#pragma unroll 1
  for (int step = 0; step < weight.steps(); ++step, input += kPadding) {
    Piece pieces[4];
    next.unpack(weight, pieces);
    if (step + 1 < weight.steps()) next = Weights::of(weight, panel, step + 1);
#pragma unroll
    for (int row = 0; row < kFewestTileRows; ++row) {
      if (row >= tile.rows) break;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 values = Weights::inputs(row_of(input, row, weight.columns), i);
        sums[row] = {add_dot(sums[row].x, pieces[i].upper, values), add_dot(sums[row].y, pieces[i].lower, values)};
      }
    }
  }

  auto& shared = (*reinterpret_cast<Sums*>(ptx::shared_memory()))[gpu::warp_index()];
#pragma unroll
  for (int row = 0; row < kFewestTileRows; ++row) {
    if (row >= tile.rows) break;
    const float upper = gpu::warp_reduce<4>(sums[row].x, gpu::Sum{});
    const float lower = gpu::warp_reduce<4>(sums[row].y, gpu::Sum{});
    if (lane % 4 < 2) shared[row][lane / 4 + lane % 4 * 8] = (lane % 4 == 0 ? upper : lower) * Weights::kFactor;
  }
  ptx::sync_warp();
  if (lane / 4 >= tile.rows) return;
  const GroupEpilogue<float> epilogue(p.output, p.weight, tile.group, own_panel * kPanel + lane % 4 * 4);
  epilogue.store(tile.first_row + lane / 4, load4(&shared[lane / 4][lane % 4 * 4]));
}

}  // namespace

void grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params) {
  const gpu::LaunchShape shape{dim3(params.tile_count * (params.weight.panels_each() / kWarps)),
                               kWarps * gpu::kWarpSize, sizeof(Sums)};
  const auto launch = [&](void (*kernel)(GroupedParams)) {
    gpu::launch("simt::grouped_linear", kernel, shape, queue, params);
  };
  if (params.weight.all.is_quantised()) return launch(grouped_kernel<CodeTile>);
  with_type(format, [&](auto type) { launch(grouped_kernel<FloatTile<decltype(type)>>); });
}

}  // namespace unspool::cuda::simt
