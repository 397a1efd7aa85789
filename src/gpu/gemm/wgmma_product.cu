// The GEMM for 16-bit floats and int8 on Hopper. Either operand may be transposed, if its values have 16 bits.

#include "gpu/gemm/output.cuh"
#include "unspool/gpu/gemm/wgmma_main_loop.cuh"

namespace unspool::gpu::gemm_kernels {
namespace {

/// A warp's 16 rows of 64 16-bit outputs.
constexpr int kOutputBoxBytes = 16 * kTileRowBytes;

struct Params {
  TensorMap rows;
  TensorMap columns;
  TensorMap output;
  Product product;
  wgmma::Schedule schedule;
  bool bulk_output;
};

template <class T>
constexpr int kStepValues = kTileRowBytes / sizeof(T);

template <class T, bool kAcross>
__device__ int3 box_at(const Lines& lines, int line, int step, const Part& part) {
  // The last slice may have steps past the depth. They all read the zeros there.
  const int k = part.first_k + min(step, (part.depth + kStepValues<T> - 1) / kStepValues<T>) * kStepValues<T>;
  return {kAcross ? line : k, kAcross ? k : line, lines.batch_stride == 0 ? 0 : part.batch};
}

template <class T, class Shape>
__device__ __forceinline__ void store_in_bulk(const Params& p, const wgmma::Tile& tile,
                                              const typename Shape::Sums& sums, const wgmma::Staging& staging) {
  constexpr int kBuffers = Shape::kColumns == 64 ? 1 : Shape::kStagingBytes / kOutputBoxBytes;
  const int lane = lane_index();
  const float alpha = p.product.output.alpha<float>();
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

/// Computes output = alpha * rows * columns^T + beta * output. Persistent blocks, at most one for each
/// multiprocessor, work through tiles of 128 rows in wgmma::main_loop(): one thread loads by TMA, two warpgroups
/// multiply, and they synchronise on the mbarriers of a ring of stages. Where beta is 0, an aligned 16-bit output
/// leaves by TMA stores, which run on while the next tile is multiplied. The tensor cores are the limit.
template <class T, class Shape, bool kAcrossRows, bool kAcrossColumns>
__global__ void __launch_bounds__(wgmma::kThreads, 1) wgmma_product_kernel(const UNSPOOL_GRID_CONSTANT Params p) {
  const auto load = [&](const wgmma::Tile& tile, int step, const wgmma::Delivery& to) {
    const Part part = p.product.part(tile.batch);
#pragma unroll
    for (int box = 0; box < wgmma::kRows / 64; ++box) {
      to.rows(box * wgmma::kBoxBytes, p.rows, box_at<T, kAcrossRows>(p.product.rows, tile.row + 64 * box, step, part));
    }
#pragma unroll
    for (int box = 0; box < Shape::kColumns / 64; ++box) {
      to.columns(box * 128 / Shape::kColumns, box * wgmma::kBoxBytes, p.columns,
                 box_at<T, kAcrossColumns>(p.product.columns, tile.column + 64 * box, step, part));
    }
  };
  const auto finish = [&](const wgmma::Tile& tile, const typename Shape::Sums& sums, const wgmma::Staging& staging) {
    if constexpr (sizeof(T) == 2) {
      if (p.bulk_output) return store_in_bulk<T, Shape>(p, tile, sums, staging);
    }
    const Slab<64, SumOf<T>> slab(staging.pointer);
#pragma unroll 1
    for (int index = 0; index < Shape::kColumns / 64; ++index) {
      slab.fill(sums, index);
      with_output<T>(p.product, tile.batch,
                     [&](auto output) { output.store(tile.row, tile.column + 64 * index, slab); });
    }
  };
  if (thread_index() == 0) {
    ptx::prefetch_map(p.rows);
    ptx::prefetch_map(p.columns);
  }
  // The blocks that join slices would all start on the few idle multiprocessors.
  if (p.product.slices == 1) ptx::release_successor();
  wgmma::main_loop<T, Shape, kAcrossRows, kAcrossColumns>(p.schedule, load, finish);
}

bool runs_across(const Lines& lines) { return lines.depth_stride != 1; }

template <class T>
TensorMap map_of(const Lines& lines, int depth, int batches) {
  constexpr std::int64_t kBytes = sizeof(T);
  const bool across = runs_across(lines);
  const std::int64_t stride = across ? lines.depth_stride : lines.line_stride;
  const bool shared = lines.batch_stride == 0;
  return map_tensor({lines.data,
                     kBytes,
                     {across ? lines.lines : depth, across ? depth : lines.lines, shared ? 1 : batches},
                     {kBytes * stride, kBytes * (shared ? stride : lines.batch_stride)},
                     {kStepValues<T>, 64}});
}

template <class T, class Shape>
auto kernel_for(const Product& p) {
  if constexpr (sizeof(T) == 1) {
    return wgmma_product_kernel<T, Shape, false, false>;
  } else {
    void (*const kernels[2][2])(Params) = {
        {wgmma_product_kernel<T, Shape, false, false>, wgmma_product_kernel<T, Shape, false, true>},
        {wgmma_product_kernel<T, Shape, true, false>, wgmma_product_kernel<T, Shape, true, true>}};
    return kernels[runs_across(p.rows)][runs_across(p.columns)];
  }
}

template <class T, int kColumns, int kStages>
void run(const Queue& queue, const Product& p) {
  using Shape = wgmma::BlockShape<kColumns, kStages, 4096, 0, SumOf<T>>;
  const int steps = (p.slice_depth + kStepValues<T> - 1) / kStepValues<T>;
  Params params{map_of<T>(p.rows, p.depth, p.batches),
                map_of<T>(p.columns, p.depth, p.batches),
                {},
                p,
                wgmma::Schedule::of<Shape>(p.rows.lines, p.columns.lines, steps * kTileDepth, p.parts(), queue.limits),
                false};
  if (kColumns == 64) {
    // One box of columns has no halves for a cluster to share.
    params.schedule.cluster = 1;
    params.schedule.down = (p.rows.lines + wgmma::kRows - 1) / wgmma::kRows;
  }
  const Destination& to = p.output;
  const std::int64_t batch_stride = p.batches > 1 ? to.batch_stride : to.row_stride;
  // The copy engine clips a row only at multiples of 16 bytes.
  params.bulk_output = to.kind == OutputKind::kHalves && to.beta<float>() == 0 &&
                       reinterpret_cast<std::uintptr_t>(to.data) % 16 == 0 &&
                       (p.columns.lines | to.row_stride | batch_stride) % 8 == 0;
  if (params.bulk_output) {
    params.output = map_tensor(
        {to.data, 2, {p.columns.lines, p.rows.lines, p.batches}, {2 * to.row_stride, 2 * batch_stride}, {64, 16}});
  }
  launch("gemm::wgmma", kernel_for<T, Shape>(p), params.schedule.template launch_shape<Shape>(queue.limits), queue,
         params);
}

/// In proportion to the time that tiles of this width take. A narrow one loads more for each product.
template <int kColumns>
std::int64_t cost_of(const Product& p, const DeviceLimits& limits) {
  return (Tiling<wgmma::kRows, kColumns>::count(p) + limits.multiprocessors - 1) / limits.multiprocessors *
         (kColumns + 96);
}

}  // namespace

template <class T>
void wgmma_product(const Queue& queue, const Product& product) {
  const std::int64_t wide = cost_of<256>(product, queue.limits);
  const std::int64_t medium = cost_of<128>(product, queue.limits);
  if (cost_of<64>(product, queue.limits) < std::min(wide, medium)) return run<T, 64, 8>(queue, product);
  if (medium < wide) return run<T, 128, 6>(queue, product);
  // Three stages with room to stage a whole tile were up to 4% slower.
  run<T, 256, 4>(queue, product);
}

template void wgmma_product<F16>(const Queue&, const Product&);
template void wgmma_product<BF16>(const Queue&, const Product&);
template void wgmma_product<std::int8_t>(const Queue&, const Product&);

}  // namespace unspool::gpu::gemm_kernels
