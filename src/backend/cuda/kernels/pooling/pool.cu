// From the rows of a text's tokens to one row.

#include "backend/cuda/kernels/plain/value.cuh"
#include "backend/cuda/kernels/pooling/kernels.h"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * gpu::kWarpSize;

/// Pools each column of each text.
///
/// A block takes 32 columns of one text's output, and a lane one of them. Warp w goes through tokens w, w + 8 and so
/// on, and after one barrier the first warp joins the eight results in order. Memory bandwidth is the limit.
template <class A>
__global__ void __launch_bounds__(kThreads) pool_kernel(PoolParams p) {
  ptx::release_successor();
  const auto index = static_cast<int>(blockIdx.x);
  const PooledText text = p.texts[index];
  const int column = static_cast<int>(blockIdx.y) * gpu::kWarpSize + gpu::lane_index();
  const bool is_real = column < p.output.width;
  const int part = is_real ? column / p.input.width : 0;
  const auto mode = static_cast<PoolMode>(p.modes >> part * PoolParams::kModeBits & ((1 << PoolParams::kModeBits) - 1));
  const int first = mode == PoolMode::kLast ? text.rows - 1 : 0;
  const int end = !is_real ? 0 : mode == PoolMode::kFirst ? 1 : text.rows;
  const int stride = padded(p.input.width);
  const float* input = row_of(p.input.wide, text.first_row, stride) + column % p.input.width;
  const auto join = [&](float a, float b) { return mode == PoolMode::kMax ? fmaxf(a, b) : a + b; };
  ptx::await_predecessor();

  float own = mode == PoolMode::kMax ? -INFINITY : 0;
#pragma unroll 4
  for (int row = first + gpu::warp_index(); row < end; row += kWarps) {
    const int weight = mode == PoolMode::kWeightedMean ? text.first_position + row + 1 : 1;
    own = join(own, *row_of(input, row, stride) * static_cast<float>(weight));
  }
  auto* results = reinterpret_cast<float*>(ptx::shared_memory());
  results[gpu::thread_index()] = own;
  __syncthreads();
  if (gpu::warp_index() > 0) return;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) own = join(own, results[warp * gpu::kWarpSize + gpu::lane_index()]);
  const auto count = static_cast<float>(text.rows);
  if (mode == PoolMode::kMean) own /= count;
  if (mode == PoolMode::kRootMean) own *= rsqrtf(count);
  if (mode == PoolMode::kWeightedMean) own /= count * (static_cast<float>(text.first_position) + (count + 1) / 2);
  write<A>(p.output, index, column, is_real ? own : 0);
}

}  // namespace

void pool(const gpu::Queue& queue, Format activations, const PoolParams& params) {
  const gpu::LaunchShape shape{dim3(params.text_count, padded(params.output.width) / gpu::kWarpSize), kThreads,
                               kThreads * sizeof(float)};
  with_type(activations, [&](auto type) { gpu::launch("pool", pool_kernel<decltype(type)>, shape, queue, params); });
}

}  // namespace unspool::cuda
