// The grouped GEMM on tensor cores for a quantised stack.

#include "backend/cuda/kernels/experts/group_epilogue.cuh"
#include "backend/cuda/kernels/mma/quantised_main_loop.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

static_assert(ShortTile::kRows == kShortTileRows && TallTile::kRows == kTallQuantisedTileRows);

struct Params {
  GroupedParams grouped;
  int stages;
};

/// Each tile's rows times its expert's weight, and the epilogue.
///
/// A block makes 128 outputs of one tile on quantised_main_loop(), as the dense GEMM does. Dequantising limits short
/// tiles, and tensor cores tall ones.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 2) quantised_grouped_kernel(Params params) {
  ptx::require_mma<T>();
  if constexpr (std::is_same_v<Shape, TallTile>) ptx::require_mma<gpu::BF16>();
  ptx::release_successor();
  const GroupedParams& p = params.grouped;
  const PackedMatrix& weight = p.weight.all;
  const auto across = static_cast<unsigned>(divide_up(p.weight.rows_each, Shape::kColumns));
  const int first_column = static_cast<int>(blockIdx.x % across) * Shape::kColumns;
  const int first_panel = first_column / PackedMatrix::kPanelRows;
  ptx::await_predecessor();
  const GroupTile tile = p.tiles[blockIdx.x / across];
  if (tile.rows == 0) return;

  PanelSums<Shape> sums;
  quantised_main_loop<T>(
      weight,
      {row_of(static_cast<const T*>(p.input), tile.first_row, weight.columns), tile.rows,
       tile.group * p.weight.panels_each() + first_panel, p.weight.panels_each() - first_panel, params.stages},
      {weight.steps(), 0, kSlices, false}, sums, [] {});
  sums.scale(kOperandUnit<T>);
  sums.for_each_slab(tile.rows, [&](int row, int column, const auto& slab) {
    finish_group_slab<T>(p, tile.group, tile.first_row + row, tile.first_row + tile.rows, first_column + column, slab);
  });
}

template <class Shape>
void launch_groups(const gpu::Queue& queue, Format format, const GroupedParams& params) {
  const TileLayout& layout = params.weight.all.tiles;
  const int stages = Shape::stages(queue.limits, layout, 3);
  const dim3 blocks(params.tile_count * divide_up(params.weight.rows_each, Shape::kColumns));
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::quantised_grouped_linear", quantised_grouped_kernel<decltype(type), Shape>,
                {blocks, Shape::kThreads, stages * Shape::stage_bytes(layout)}, queue, Params{params, stages});
  });
}

}  // namespace

void quantised_grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params, int tile_rows) {
  (tile_rows == kShortTileRows ? launch_groups<ShortTile> : launch_groups<TallTile>)(queue, format, params);
}

}  // namespace unspool::cuda::mma
