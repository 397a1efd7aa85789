// Hopper's GEMM for many rows and a 16-bit weight.

#include "backend/cuda/kernels/mma/slice_totals.cuh"
#include "backend/cuda/kernels/wgmma/tall_tiles.cuh"

namespace unspool::cuda::wgmma {
namespace {

/// With several batches, each is one slice of K.
struct Schedule : gpu::wgmma::Schedule {
  __device__ int first_step(const Tile& tile) const { return slice_start(tile.batch, steps); }
  __device__ int steps_of(const Tile& tile) const {
    return batches == 1 ? steps : slice_start(tile.batch + 1, steps) - first_step(tile);
  }
};

struct Params {
  gpu::TensorMap input;
  gpu::TensorMap weight;
  LinearParams linear;
  Schedule schedule;
};

/// `sliced_rows` counts from the warp's first row.
template <class T, int kPieces>
__device__ __forceinline__ void multiply_in_both_orders(Consumer& consumer, int steps, int sliced_rows,
                                                        float4 (&sums)[kPieces]) {
  float4 totals[kPieces] = {};
#pragma unroll 1
  for (int slice = 1, step = 0; slice <= kSlices; ++slice) {
    const int end = slice_start(slice, steps);
    if (end == step) continue;
    consumer.multiply<T>(end - step, sums, step > 0);
    step = end;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) close_slice_of_rows(sums[i], totals[i], sliced_rows - gpu::lane_index() / 4);
  }
#pragma unroll
  for (int i = 0; i < kPieces; ++i) sums[i] = totals[i] + sums[i];
}

/// Persistent, warp-specialised GEMM: input * weight^T and its epilogue.
///
/// A block stays on its multiprocessor and makes one output tile of 128 x Shape::kColumns after another. One thread
/// feeds a ring of stages by TMA, and two warpgroups each multiply 64 of the rows. They synchronise on a "full" and a
/// "free" barrier for each stage. In a cluster of two, each block fetches half of the weight tile for both. Tensor
/// cores are the limit from about 200 rows on.
template <class T, class Shape, bool kHasSlicedRows>
__global__ void __launch_bounds__(gpu::wgmma::kThreads, 1) tall_linear_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  ptx::release_successor();
  if (gpu::thread_index() == 0) {
    ptx::prefetch_map(p.input);
    ptx::prefetch_map(p.weight);
  }
  const auto load = [&](const Tile& tile, int index, const gpu::wgmma::Delivery& to) {
    const int step = p.schedule.first_step(tile) + index;
    to.rows(0, p.input, {step * gpu::kTileDepth, tile.row, 0});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int panel = tile.column / PackedMatrix::kPanelRows + half * kHalfPanels<Shape>;
      to.columns(half, half * kHalfPanels<Shape> * kFloatTileBytes, p.weight,
                 {step * (kFloatTileBytes / kWordBytes), panel, 0});
    }
    prefetch_addends<Shape>(p.linear, tile, p.schedule.steps - step);
  };
  gpu::wgmma::run_tiles<Shape>(p.schedule, load, [&](const Tile& tile, Consumer& consumer, typename Shape::Sums& sums) {
    // A whole warpgroup must go the same way.
    if (kHasSlicedRows && tile.row / 64 * 64 < p.linear.sliced_rows) {
      multiply_in_both_orders<T>(consumer, p.schedule.steps, p.linear.sliced_rows - tile.row, sums);
    } else {
      consumer.multiply<T>(p.schedule.steps_of(tile), sums);
    }
    finish_tile<T>(p.linear, tile, sums, consumer);
  });
}

template <int kColumns, bool kHasSlicedRows>
void launch_tiles(const gpu::Queue& queue, Format format, const LinearParams& p, int slices) {
  using Shape = TallShape<kColumns>;
  const Params params{map_rows(p.input, p.rows, std::int64_t{p.weight.columns} * 2, Tiling::kTallRows),
                      map_tiles(p.weight, kHalfPanels<Shape>),
                      p,
                      {Schedule::of<Shape>(p.rows, p.weight.rows, p.weight.columns, slices, queue.limits)}};
  with_half_type(format, [&](auto type) {
    gpu::launch("wgmma::tall_linear", tall_linear_kernel<decltype(type), Shape, kHasSlicedRows>,
                params.schedule.template launch_shape<Shape>(queue.limits), queue, params);
  });
}

}  // namespace

void tall_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const Tiling& tiling) {
  const bool is_sliced = params.sliced_rows > 0;
  const auto launch = tiling.columns == 256   ? launch_tiles<256, false>
                      : tiling.columns == 192 ? (is_sliced ? launch_tiles<192, true> : launch_tiles<192, false>)
                                              : (is_sliced ? launch_tiles<128, true> : launch_tiles<128, false>);
  launch(queue, format, params, tiling.slices);
}

}  // namespace unspool::cuda::wgmma
