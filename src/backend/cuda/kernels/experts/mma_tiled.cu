// The grouped GEMM on tensor cores for a 16-bit stack, on the main loop of gpu/gemm/mma_main_loop.cuh.

#include "backend/cuda/kernels/experts/group_epilogue.cuh"
#include "backend/cuda/kernels/mma/float_loader.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

/// It fits in Turing's 64 KB.
using Short = gpu::mma::BlockShape<kShortTileRows, 128, 3>;
using Tall = gpu::mma::Large;
static_assert(Tall::kRows == kTallTileRows);

/// Each tile's rows times its expert's weight, and the epilogue.
///
/// A block of 2 x 2 warps makes 128 outputs of one tile, as the dense GEMM does. Memory bandwidth limits short tiles,
/// and tensor cores tall ones.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 2) tiled_grouped_kernel(GroupedParams p) {
  ptx::require_mma<T>();
  if constexpr (std::is_same_v<Shape, Tall>) ptx::require_mma<gpu::BF16>();
  ptx::release_successor();
  const PackedMatrix& weight = p.weight.all;
  const auto across = static_cast<unsigned>(divide_up(p.weight.rows_each, Shape::kColumns));
  const int first_column = static_cast<int>(blockIdx.x % across) * Shape::kColumns;
  ptx::await_predecessor();
  const GroupTile tile = p.tiles[blockIdx.x / across];
  if (tile.rows == 0) return;

  gpu::mma::WarpSums<Shape> sums;
  const auto inputs = gpu::mma::TileLoader<Shape::kRows>::of_rows(
      row_of(static_cast<const T*>(p.input), tile.first_row, weight.columns), tile.rows, weight.columns,
      weight.columns);
  const int first_panel = tile.group * p.weight.panels_each() + first_column / PackedMatrix::kPanelRows;
  gpu::mma::main_loop<T>(weight.steps(), inputs, weight_loader<Shape>(weight, first_panel, 0), sums,
                         [](int /*step*/) {});
  gpu::mma::for_each_slab(sums, [&](int row, int column, const auto& slab) {
    finish_group_slab<T>(p, tile.group, tile.first_row + row, tile.first_row + tile.rows, first_column + column, slab);
  });
}

template <class Shape>
void launch_groups(const gpu::Queue& queue, Format format, const GroupedParams& params) {
  const dim3 blocks(params.tile_count * divide_up(params.weight.rows_each, Shape::kColumns));
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::tiled_grouped_linear", tiled_grouped_kernel<decltype(type), Shape>,
                {blocks, Shape::kThreads, Shape::kSharedBytes}, queue, params);
  });
}

}  // namespace

void tiled_grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params, int tile_rows) {
  (tile_rows == kTallTileRows ? launch_groups<Tall> : launch_groups<Short>)(queue, format, params);
}

}  // namespace unspool::cuda::mma
