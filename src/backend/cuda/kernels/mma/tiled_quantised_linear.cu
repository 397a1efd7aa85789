// The tensor-core GEMM for a quantised weight, in prefill and in decode batches beyond a few rows.

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/mma/quantised_main_loop.cuh"
#include "backend/cuda/kernels/mma/slab_epilogue.cuh"
#include "backend/cuda/kernels/mma/slice_totals.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda::mma {
namespace {

struct Params {
  LinearParams linear;
  int stages;
};

/// GEMM: input * weight^T and its epilogue, on quantised_main_loop().
///
/// A block makes one tile of the output. Each warp then passes its columns through shared memory, so that a thread
/// finishes four consecutive ones. With gridDim.y > 1 a block takes only slice blockIdx.y of K, and each slice's sums
/// go to a matrix of their own. Otherwise it keeps totals, as slice_totals.cuh says.
template <class T, class Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kRows == 16 ? 4 : 2) tiled_quantised_kernel(Params params) {
  ptx::require_mma<T>();
  if constexpr (std::is_same_v<Shape, TallTile>) ptx::require_mma<gpu::BF16>();
  ptx::release_successor();
  const LinearParams& p = params.linear;
  // Neighbouring blocks read the same weights, which then come from memory once and from the L2 cache after that.
  const auto row_tiles = static_cast<unsigned>(divide_up(p.rows, Shape::kRows));
  const int first_row = static_cast<int>(blockIdx.x % row_tiles) * Shape::kRows;
  const int first_column = static_cast<int>(blockIdx.x / row_tiles) * Shape::kColumns;
  const int first_panel = first_column / PackedMatrix::kPanelRows;
  const auto slice = static_cast<int>(blockIdx.y);

  PanelSums<Shape> sums;
  PanelSums<Shape> totals;
  const int sliced_rows = p.sliced_rows - first_row - gpu::lane_index() % 4 * 2;
  quantised_main_loop<T>(p.weight,
                         {row_of(static_cast<const T*>(p.input), first_row, p.weight.columns), p.rows - first_row,
                          first_panel, p.weight.panels() - first_panel, params.stages},
                         {p.weight.steps(), slice, gridDim.y == 1 ? kSlices : slice + 1, first_row < p.sliced_rows},
                         sums, [&] {
#pragma unroll
                           for (int i = 0; i < Shape::kRows / 8 * Shape::kPanels; ++i) {
                             const int group = i / Shape::kPanels;
                             close_slice_of_columns(sums.at[group][i % Shape::kPanels],
                                                    totals.at[group][i % Shape::kPanels], sliced_rows - 8 * group);
                           }
                         });
#pragma unroll
  for (int i = 0; i < Shape::kRows / 8 * Shape::kPanels; ++i) {
    float4& total = totals.at[i / Shape::kPanels][i % Shape::kPanels];
    total = total + sums.at[i / Shape::kPanels][i % Shape::kPanels];
  }
  totals.scale(kOperandUnit<T>);
  totals.for_each_slab(p.rows - first_row, [&](int row, int column, const auto& slab) {
    finish_slab<T>(p, slice * p.rows + first_row + row, (slice + 1) * p.rows, first_column + column, slab);
  });
}

template <class Shape>
int count_blocks(const LinearParams& p) {
  return divide_up(p.rows, Shape::kRows) * divide_up(p.weight.rows, Shape::kColumns);
}

template <class Shape>
void launch_tiles(const gpu::Queue& queue, Format format, const LinearParams& params, int slices) {
  const int blocks = count_blocks<Shape>(params);
  const int sharing =
      std::clamp(divide_up(blocks * slices, queue.limits.multiprocessors), 2, Shape::kRows == 16 ? 4 : 2);
  const int stages = Shape::stages(queue.limits, params.weight.tiles, sharing);
  const gpu::LaunchShape shape{dim3(blocks, slices), Shape::kThreads, stages * Shape::stage_bytes(params.weight.tiles)};
  with_half_type(format, [&](auto type) {
    gpu::launch("mma::tiled_quantised_linear", tiled_quantised_kernel<decltype(type), Shape>, shape, queue,
                Params{params, stages});
  });
}

/// Takes the largest tile that the rows fill and that gives most multiprocessors a block.
void choose_tiles(const gpu::Queue& queue, Format format, const LinearParams& params, int slices) {
  const int enough = queue.limits.multiprocessors * 2 / 3 / slices;
  const bool fits_tall = queue.limits.code_capability >= 80;
  const auto launch =
      params.rows > ShortTile::kRows && fits_tall && count_blocks<TallTile>(params) >= enough ? launch_tiles<TallTile>
      : params.rows > NarrowTile::kRows && count_blocks<ShortTile>(params) >= enough          ? launch_tiles<ShortTile>
                                                                                     : launch_tiles<NarrowTile>;
  launch(queue, format, params, slices);
}

}  // namespace

void tiled_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  // A warp's instructions are the limit here, so more warps pay even where their sums take more memory than the weight.
  const bool has_few_outputs = count_blocks<NarrowTile>(params) <= 3 * queue.limits.multiprocessors &&
                               std::int64_t{params.rows} * params.weight.rows <= most_spread_outputs(queue.limits);
  if (params.sliced_rows < params.rows || !has_few_outputs || params.weight.steps() < 2 * kSlices) {
    return choose_tiles(queue, format, params, 1);
  }
  choose_tiles(queue, format, to_slice_sums(params), kSlices);
  add_slices(queue, format, params);
}

}  // namespace unspool::cuda::mma
