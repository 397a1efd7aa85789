// The grouped GEMM on Hopper, on the main loop of gpu/gemm/wgmma_main_loop.cuh.

#include "backend/cuda/kernels/experts/group_epilogue.cuh"
#include "unspool/gpu/gemm/wgmma_main_loop.cuh"

namespace unspool::cuda::wgmma {
namespace {

using gpu::wgmma::Tile;
using Slab = gpu::Slab<64>;
using Shape = gpu::wgmma::BlockShape<256, 4, Slab::kBytes>;
static_assert(gpu::wgmma::kRows == mma::kTallTileRows);

constexpr int kTileBytes = PackedMatrix::kTileValues * 2;
constexpr int kTileWords = kTileBytes / 8;
constexpr int kHalfPanels = Shape::kColumns / 2 / PackedMatrix::kPanelRows;

/// Deals out the listed tiles. A Tile's column counts through the whole stack, and its batch is where its rows end.
struct GroupSchedule {
  static constexpr int cluster = 1;

  __device__ static int rank() { return 0; }
  __device__ int steps_of(const Tile& /*tile*/) const { return steps; }

  template <class, class Visit>
  __device__ __forceinline__ void for_each_tile(Visit visit) const {
#pragma unroll 1
    for (auto index = static_cast<int>(blockIdx.x); index < count * across; index += static_cast<int>(gridDim.x)) {
      const GroupTile tile = tiles[index / across];
      if (tile.rows == 0) return;
      visit(
          Tile{tile.first_row, tile.group * rows_each + index % across * Shape::kColumns, tile.first_row + tile.rows});
    }
  }

  const GroupTile* tiles;
  int count;
  int across;
  int rows_each;
  int steps;
};

struct Params {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  GroupedParams grouped;
  GroupSchedule schedule;
};

/// Each tile's rows times its expert's weight, and the epilogue.
///
/// It is the dense kernel's persistent, warp-specialised loop over tiles of 128 x 256, without clusters. A tile reads
/// whatever rows and columns follow its own, and stores none of them. Memory bandwidth is the limit up to about 200
/// rows for each expert, and then tensor cores.
template <class T>
__global__ void __launch_bounds__(gpu::wgmma::kThreads, 1) grouped_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  ptx::release_successor();
  const auto load = [&](const Tile& tile, int step, const gpu::wgmma::Delivery& to) {
    to.rows(0, p.input, {step * gpu::kTileDepth, tile.row, 0});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int panel = tile.column / PackedMatrix::kPanelRows + half * kHalfPanels;
      to.columns(half, half * kHalfPanels * kTileBytes, p.weight, {step * kTileWords, panel, 0});
    }
  };
  const auto finish = [&](const Tile& tile, const Shape::Sums& sums, const gpu::wgmma::Staging& staging) {
    if (tile.row >= tile.batch) return;
    const Slab slab(staging.pointer);
    const int group = tile.column / p.schedule.rows_each;
    const int first_column = tile.column - group * p.schedule.rows_each;
#pragma unroll 1
    for (int index = 0; index < Shape::kColumns / Slab::kColumns; ++index) {
      slab.fill(sums, index);
      finish_group_slab<T>(p.grouped, group, tile.row, tile.batch, first_column + index * Slab::kColumns, slab);
    }
  };
  gpu::wgmma::main_loop<T, Shape>(p.schedule, load, finish);
}

}  // namespace

void grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& p) {
  const PackedMatrix& weight = p.weight.all;
  const std::int64_t row_bytes = std::int64_t{weight.columns} * 2;
  const std::int64_t panel_bytes = row_bytes * PackedMatrix::kPanelRows;
  const int across = divide_up(p.weight.rows_each, Shape::kColumns);
  const Params params{
      gpu::map_tensor(
          {p.input, 2, {weight.columns, p.rows, 1}, {row_bytes, row_bytes}, {gpu::kTileDepth, gpu::wgmma::kRows}}),
      gpu::map_tensor({weight.data,
                       8,
                       {panel_bytes / 8, weight.panels(), 1},
                       {panel_bytes, panel_bytes},
                       {kTileWords, kHalfPanels},
                       false}),
      p,
      {p.tiles, p.tile_count, across, p.weight.rows_each, weight.steps()}};
  const dim3 blocks(std::min(p.tile_count * across, queue.limits.multiprocessors));
  with_half_type(format, [&](auto type) {
    gpu::launch("wgmma::grouped_linear", grouped_kernel<decltype(type)>,
                {blocks, gpu::wgmma::kThreads, Shape::kSharedBytes}, queue, params);
  });
}

}  // namespace unspool::cuda::wgmma
