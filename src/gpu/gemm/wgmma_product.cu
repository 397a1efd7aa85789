// The GEMM for 16-bit floats on Hopper. Either operand may be transposed.

#include "gpu/gemm/float_output.cuh"
#include "unspool/gpu/gemm/wgmma_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

/// A warp's 16 rows of 64 16-bit outputs.
constexpr int kOutputBoxBytes = 16 * kTileRowBytes;

struct Params {
  TensorMap rows;
  TensorMap columns;
  TensorMap output;
  FloatProduct product;
  wgmma::Schedule schedule;
  bool bulk_output;
};

template <bool kAcross>
__device__ int3 box_at(const Lines& lines, int line, int step, int batch) {
  const int k = step * kTileDepth;
  return {kAcross ? line : k, kAcross ? k : line, lines.batch_stride == 0 ? 0 : batch};
}

template <class T, class Shape>
__device__ __forceinline__ void store_in_bulk(const Params& p, const wgmma::Tile& tile,
                                              const typename Shape::Sums& sums, const wgmma::Staging& staging) {
  constexpr int kBuffers = Shape::kStagingBytes / kOutputBoxBytes;
  const int lane = lane_index();
  const float alpha = p.product.alpha;
#pragma unroll
  for (int box = 0; box < Shape::kColumns / 64; ++box) {
    const int buffer = box % kBuffers * kOutputBoxBytes;
    ptx::await_stores<kBuffers - 1>();
    ptx::sync_warp();
#pragma unroll
    for (int chunk = 0; chunk < kChunksInRow; ++chunk) {
      const float4 piece = sums[box * kChunksInRow + chunk];
      const int upper = buffer + tile_offset(lane / 4, chunk) + lane % 4 * 4;
      const int lower = upper + 8 * kTileRowBytes;
      store2(reinterpret_cast<T*>(staging.pointer + upper), piece.x * alpha, piece.y * alpha);
      store2(reinterpret_cast<T*>(staging.pointer + lower), piece.z * alpha, piece.w * alpha);
    }
    ptx::fence_for_store();
    ptx::sync_warp();
    if (lane == 0) ptx::store_box(p.output, {tile.column + 64 * box, tile.row, tile.batch}, staging.address + buffer);
  }
}

/// Computes output = alpha * rows * columns^T + beta * output, with fp32 sums. Persistent blocks, at most one for each
/// multiprocessor, work through tiles of 128 x 256 in wgmma::main_loop(): one thread loads by TMA, two warpgroups
/// multiply, and they synchronise on the mbarriers of a ring of stages. Where beta is 0, an aligned 16-bit output
/// leaves by TMA stores, which run on while the next tile is multiplied. The tensor cores are the limit.
template <class T, class Shape, bool kAcrossRows, bool kAcrossColumns>
__global__ void __launch_bounds__(wgmma::kThreads, 1) wgmma_product_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  const auto load = [&](const wgmma::Tile& tile, int step, const wgmma::Delivery& to) {
#pragma unroll
    for (int box = 0; box < wgmma::kRows / 64; ++box) {
      to.rows(box * wgmma::kBoxBytes, p.rows,
              box_at<kAcrossRows>(p.product.rows, tile.row + 64 * box, step, tile.batch));
    }
#pragma unroll
    for (int box = 0; box < Shape::kColumns / 64; ++box) {
      to.columns(box / 2, box * wgmma::kBoxBytes, p.columns,
                 box_at<kAcrossColumns>(p.product.columns, tile.column + 64 * box, step, tile.batch));
    }
  };
  const auto finish = [&](const wgmma::Tile& tile, const typename Shape::Sums& sums, const wgmma::Staging& staging) {
    if (p.bulk_output) return store_in_bulk<T, Shape>(p, tile, sums, staging);
    const FloatOutput<T> output(p.product, tile.batch);
    const Slab<64> slab(staging.pointer);
#pragma unroll 1
    for (int index = 0; index < Shape::kColumns / 64; ++index) {
      slab.fill(sums, index);
      output.store(tile.row, tile.column + 64 * index, slab);
    }
  };
  wgmma::main_loop<T, Shape, kAcrossRows, kAcrossColumns>(p.schedule, load, finish);
}

bool runs_across(const Lines& lines) { return lines.depth_stride != 1; }

TensorMap map_of(const Lines& lines, int depth, int batches) {
  const bool across = runs_across(lines);
  const std::int64_t stride = across ? lines.depth_stride : lines.line_stride;
  const bool shared = lines.batch_stride == 0;
  return map_tensor({lines.data,
                     2,
                     {across ? lines.lines : depth, across ? depth : lines.lines, shared ? 1 : batches},
                     {2 * stride, 2 * (shared ? stride : lines.batch_stride)},
                     {64, 64}});
}

template <class T, class Shape>
void run(const Queue& queue, const FloatProduct& p) {
  Params params{map_of(p.rows, p.depth, p.batches),
                map_of(p.columns, p.depth, p.batches),
                {},
                p,
                wgmma::Schedule::of<Shape>(p.rows.lines, p.columns.lines, p.depth, p.batches, queue.limits),
                false};
  const std::int64_t batch_stride = p.batches > 1 ? p.batch_stride : p.row_stride;
  // The copy engine clips a row only at multiples of 16 bytes.
  params.bulk_output = !p.wide_output && p.beta == 0 && reinterpret_cast<std::uintptr_t>(p.output) % 16 == 0 &&
                       (p.columns.lines | p.row_stride | batch_stride) % 8 == 0;
  if (params.bulk_output) {
    params.output = map_tensor(
        {p.output, 2, {p.columns.lines, p.rows.lines, p.batches}, {2 * p.row_stride, 2 * batch_stride}, {64, 16}});
  }
  void (*const kernels[2][2])(Params) = {
      {wgmma_product_kernel<T, Shape, false, false>, wgmma_product_kernel<T, Shape, false, true>},
      {wgmma_product_kernel<T, Shape, true, false>, wgmma_product_kernel<T, Shape, true, true>}};
  launch("gemm::wgmma", kernels[runs_across(p.rows)][runs_across(p.columns)],
         params.schedule.template launch_shape<Shape>(queue.limits), queue, params);
}

}  // namespace

template <class T>
void wgmma_product(const Queue& queue, const FloatProduct& product) {
  // Three stages with room to stage a whole tile were up to 4% slower.
  run<T, wgmma::BlockShape<256, 4, 4096>>(queue, product);
}

template void wgmma_product<F16>(const Queue&, const FloatProduct&);
template void wgmma_product<BF16>(const Queue&, const FloatProduct&);

}  // namespace unspool::gpu::gemm_kernels
