// The GEMM of long prefills on Hopper, on the main loop of gpu/gemm/wgmma_main_loop.cuh. Packed weights are already
// swizzled, so the TMA (Hopper's copy engine) moves their tiles as plain bytes.

#include "backend/cuda/kernels/mma/slab_epilogue.cuh"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "unspool/gpu/gemm/wgmma_main_loop.cuh"

namespace unspool::cuda::wgmma {
namespace {

using gpu::wgmma::kRows;
using gpu::wgmma::Schedule;
using gpu::wgmma::Tile;
using Slab = gpu::Slab<64>;

constexpr int kTileBytes = PackedMatrix::kTileValues * 2;
constexpr int kTileWords = kTileBytes / 8;

struct Params {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  LinearParams linear;
  Schedule schedule;
};

template <class Shape>
constexpr int kHalfPanels = Shape::kColumns / 2 / PackedMatrix::kPanelRows;

/// Persistent, warp-specialised GEMM: input * weight^T and its epilogue, for a 16-bit weight.
///
/// A block stays on its multiprocessor and makes one output tile of 128 x Shape::kColumns after another. One thread
/// feeds a ring of stages by TMA, and two warpgroups each multiply 64 of the rows. They synchronise on a "full" and a
/// "free" barrier for each stage. In a cluster of two, each block fetches half of the weight tile for both. Tensor
/// cores are the limit.
template <class T, class Shape>
__global__ void __launch_bounds__(gpu::wgmma::kThreads, 1) linear_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  ptx::release_successor();
  const auto load = [&](const Tile& tile, int step, const gpu::wgmma::Delivery& to) {
    to.rows(0, p.input, {step * gpu::kTileDepth, tile.row, 0});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int panel = tile.column / PackedMatrix::kPanelRows + half * kHalfPanels<Shape>;
      to.columns(half, half * kHalfPanels<Shape> * kTileBytes, p.weight, {step * kTileWords, panel, 0});
    }
  };
  const auto finish = [&](const Tile& tile, const typename Shape::Sums& sums, const gpu::wgmma::Staging& staging) {
    const Slab slab(staging.pointer);
#pragma unroll 1
    for (int index = 0; index < Shape::kColumns / Slab::kColumns; ++index) {
      slab.fill(sums, index);
      finish_slab<T>(p.linear, tile.row, p.linear.rows, tile.column + index * Slab::kColumns, slab);
    }
  };
  gpu::wgmma::main_loop<T, Shape>(p.schedule, load, finish);
}

template <class Shape>
Schedule schedule_of(const gpu::Queue& queue, const LinearParams& p) {
  return Schedule::of<Shape>(p.rows, p.weight.rows, p.weight.columns, 1, queue.limits);
}

/// The columns that the busiest multiprocessor makes, counting those past the edge.
template <class Shape>
int busiest_load(const gpu::Queue& queue, const LinearParams& p) {
  const Schedule schedule = schedule_of<Shape>(queue, p);
  return divide_up(schedule.count(), queue.limits.multiprocessors / schedule.cluster) * Shape::kColumns;
}

template <class Shape>
void launch_tiles(const gpu::Queue& queue, Format format, const LinearParams& p) {
  const std::int64_t row_bytes = std::int64_t{p.weight.columns} * 2;
  const std::int64_t panel_bytes = row_bytes * PackedMatrix::kPanelRows;
  const Params params{
      gpu::map_tensor({p.input, 2, {p.weight.columns, p.rows, 1}, {row_bytes, row_bytes}, {gpu::kTileDepth, kRows}}),
      gpu::map_tensor({p.weight.data,
                       8,
                       {panel_bytes / 8, p.weight.panels(), 1},
                       {panel_bytes, panel_bytes},
                       {kTileWords, kHalfPanels<Shape>},
                       false}),
      p, schedule_of<Shape>(queue, p)};
  with_half_type(format, [&](auto type) {
    gpu::launch("wgmma::linear", linear_kernel<decltype(type), Shape>,
                params.schedule.template launch_shape<Shape>(queue.limits), queue, params);
  });
}

}  // namespace

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params) {
  using Wide = gpu::wgmma::BlockShape<256, 4, Slab::kBytes>;
  using Narrow = gpu::wgmma::BlockShape<192, 4, Slab::kBytes>;
  // The narrow tile reads more for each product, so it must save a tenth.
  if (10 * busiest_load<Narrow>(queue, params) < 9 * busiest_load<Wide>(queue, params)) {
    launch_tiles<Narrow>(queue, format, params);
  } else {
    launch_tiles<Wide>(queue, format, params);
  }
}

}  // namespace unspool::cuda::wgmma
