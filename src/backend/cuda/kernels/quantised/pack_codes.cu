// Puts a quantised weight into the device's layout, once, as a model loads.

#include "backend/cuda/kernels/pack_source.cuh"
#include "backend/cuda/kernels/quantised/tile_fields.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

constexpr int kPanel = PackedMatrix::kPanelRows;
constexpr int kWarps = kPadding / kPanel;

struct Params : PackParams {
  FieldRules rules;
};

struct SourceTile : TileFields {
  /// Only for quantising. One more than a row spreads the rows over the banks.
  float values[kPanel][kPadding + 1];
};

__device__ void copy_fields(const Params& p, int first_row, int step, SourceTile& tile) {
  const int lane = gpu::lane_index();
  const auto word = [&](int row, int first, int count, int index) {
    if (first_row + row >= p.source_rows || index >= count) return 0U;
    return row_of(static_cast<const std::uint32_t*>(p.values), first_row + row, p.code_row.words)[first + index];
  };
  const int first_code = p.code_row.blocks + p.code_row.groups;
#pragma unroll
  for (int row = lane / 16; row < kPanel; row += 2) {
    reinterpret_cast<std::uint32_t*>(tile.codes[row])[lane % 16] =
        word(row, first_code, p.code_row.words - first_code, step * 16 + lane % 16);
  }
#pragma unroll
  for (int row = lane / 4; row < kPanel; row += 8) {
    tile.groups[row][lane % 4] =
        word(row, p.code_row.blocks, p.code_row.groups, step * p.rules.groups_in_tile + lane % 4);
  }
  if (lane < kPanel) tile.blocks[lane] = word(lane, 0, p.code_row.blocks, step >> p.matrix.tiles.block_shift);
}

/// One lane searches for the scale of each group of a row, and rounds its values.
template <int kBits>
__device__ void quantise_fields(const Params& p, int first_row, int step, SourceTile& tile) {
  const int lane = gpu::lane_index();
#pragma unroll 4
  for (int at = lane; at < PackedMatrix::kTileValues; at += gpu::kWarpSize) {
    const int row = at / kPadding;
    tile.values[row][at % kPadding] = source_value(p, first_row + row, step * kPadding + at % kPadding);
  }
  ptx::sync_warp();
  const int row = lane % kPanel;
  const int column = lane / kPanel * group_size(kBits);
  if (column >= kPadding) return;
  const float* importance = p.importance != nullptr ? row_of(p.importance, step, kPadding) + column : nullptr;
  const float scale = choose_scale(tile.values[row] + column, kBits, importance);
  tile.groups[row][lane / kPanel] = __float_as_uint(scale) >> 16;
  tile.blocks[row] = 0;
#pragma unroll 4
  for (int at = column; at < column + group_size(kBits); ++at) {
    tile.codes[row][at] = static_cast<std::uint8_t>(code_of(tile.values[row][at], scale, kBits) + (1 << (kBits - 1)));
  }
}

__device__ float* row_scale(const PackedMatrix& matrix, int row) {
  return reinterpret_cast<float*>(matrix.tail(row / kPanel, 0)) + row % 8 * 2 + row / 8 % 2;
}

/// Finds each row's scale for FP8, and writes it to its tail.
///
/// A warp takes one row, with one reduction. The copy from the host is the limit.
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) fp8_scales_kernel(PackParams p) {
  ptx::await_predecessor();
  const int row = static_cast<int>(blockIdx.x) * kWarps + gpu::warp_index();
  std::uint32_t key = 0;
  for (int column = gpu::lane_index(); column < p.source_columns; column += gpu::kWarpSize) {
    key = max(key, magnitude_key(source_value(p, row, column)));
  }
  key = ptx::warp_max(key);
  if (gpu::lane_index() == 0) *row_scale(p.matrix, p.first_row + row) = fp8_scale(key);
}

__device__ void round_fields_to_fp8(const Params& p, int first_row, int step, SourceTile& tile) {
#pragma unroll 1
  for (int at = gpu::lane_index(); at < PackedMatrix::kTileValues; at += gpu::kWarpSize) {
    const int row = at / kPadding;
    const int column = at % kPadding;
    const float scale = *row_scale(p.matrix, p.first_row + first_row + row);
    tile.codes[row][column] = fp8_code(source_value(p, first_row + row, step * kPadding + column), scale);
    if (column > 0) continue;
    tile.blocks[row] = __float_as_uint(scale);
    tile.groups[row][0] = 0;
  }
}

/// Packs rows of codes, or quantises rows of floats to one of our own formats, in the layout of tile_layout.h.
///
/// A block takes 64 rows by 64 columns, and each of its four warps one tile. The warp gathers the tile's fields in
/// shared memory and, after a warp barrier, writes them. The copy from the host that feeds the kernel is slower than
/// the kernel itself.
__global__ void __launch_bounds__(kWarps* gpu::kWarpSize) pack_codes_kernel(Params p) {
  ptx::await_predecessor();
  const TileLayout& layout = p.matrix.tiles;
  const auto steps = static_cast<unsigned>(p.matrix.steps());
  const int first_row = (static_cast<int>(blockIdx.x / steps) * kWarps + gpu::warp_index()) * kPanel;
  const auto step = static_cast<int>(blockIdx.x % steps);
  SourceTile& tile = reinterpret_cast<SourceTile*>(ptx::shared_memory())[gpu::warp_index()];
  const bool has_codes = p.source == PackParams::Source::kCodes;
  if (has_codes) {
    copy_fields(p, first_row, step, tile);
  } else if (layout.kind == CodeKind::kE4M3) {
    round_fields_to_fp8(p, first_row, step, tile);
  } else if (layout.code_bits == 4) {
    quantise_fields<4>(p, first_row, step, tile);
  } else if (layout.code_bits == 6) {
    quantise_fields<6>(p, first_row, step, tile);
  } else {
    quantise_fields<8>(p, first_row, step, tile);
  }
  ptx::sync_warp();

  const int panel = (p.first_row + first_row) / kPanel;
  store_tile(p.matrix, p.rules, tile, panel, step);
  if (has_codes) store_tail(p.matrix, tile, panel, step);
}

}  // namespace

void pack_codes(const gpu::Queue& queue, Precision precision, const PackParams& params) {
  const TileLayout& layout = params.matrix.tiles;
  const Params all{params, FieldRules::of(layout, precision, params.overflowed)};
  if (layout.kind == CodeKind::kE4M3 && params.source != PackParams::Source::kCodes) {
    gpu::launch("fp8_scales", fp8_scales_kernel, {dim3(params.rows / kWarps), kWarps * gpu::kWarpSize}, queue, params);
  }
  gpu::launch(
      "pack_codes", pack_codes_kernel,
      {dim3(params.rows / kPadding * params.matrix.steps()), kWarps * gpu::kWarpSize, kWarps * sizeof(SourceTile)},
      queue, all);
}

}  // namespace unspool::cuda
