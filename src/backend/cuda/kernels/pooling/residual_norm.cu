// The norm that follows each half of an encoder's layer.

#include "backend/cuda/kernels/pooling/kernels.h"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kRowsInBlock = 4;
constexpr int kSpan = 4 * gpu::kWarpSize;

/// The norm of input + residual, in fp32, for rows of up to kHeld * 128 values.
///
/// A warp takes one row and holds it in registers, a lane four values in every 128. Warps do not synchronise. Memory
/// bandwidth is the limit.
template <class A, int kHeld>
__global__ void __launch_bounds__(kRowsInBlock* gpu::kWarpSize) residual_norm_kernel(ResidualNormParams p) {
  ptx::release_successor();
  const int row = static_cast<int>(blockIdx.x) * kRowsInBlock + gpu::warp_index();
  const int width = p.output.width;
  const int end = padded(width);
  const auto column_of = [](int i) { return i * kSpan + 4 * gpu::lane_index(); };
  const auto average = [&](float4 sum) {
    return gpu::warp_reduce((sum.x + sum.y) + (sum.z + sum.w), gpu::Sum{}) * (1 / static_cast<float>(width));
  };
  ptx::await_predecessor();
  if (row >= p.rows) return;

  const A* input = row_of(static_cast<const A*>(p.input), row, end);
  const A* residual = row_of(static_cast<const A*>(p.residual), row, end);
  float4 held[kHeld];
  float4 sum{};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    // Loading without a branch lets all the loads be in flight at once.
    const int column = min(column_of(i), end - 4);
    const float4 both = load4(input + column) + load4(residual + column);
    held[i] = column_of(i) < end ? both : float4{};
    sum = sum + held[i];
  }
  const float mean = p.subtract_mean ? average(sum) : 0;
  float4 squares{};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int real = width - column_of(i);
    const float4 x = held[i];
    held[i] = {real > 0 ? x.x - mean : 0, real > 1 ? x.y - mean : 0, real > 2 ? x.z - mean : 0,
               real > 3 ? x.w - mean : 0};
    squares = squares + held[i] * held[i];
  }
  const float scale = rsqrtf(average(squares) + p.epsilon);
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int column = min(column_of(i), end - 4);
    const float4 bias = p.bias != nullptr ? load4(p.bias + column) : float4{};
    const float4 normal = held[i] * scale * load4(p.gain + column) + bias;
    if (column_of(i) >= end) continue;
    if (p.output.narrow != nullptr) store4(row_of(static_cast<A*>(p.output.narrow), row, end) + column, normal);
    if (p.output.wide != nullptr) store4(row_of(p.output.wide, row, end) + column, normal);
  }
}

}  // namespace

void residual_norm(const gpu::Queue& queue, Format activations, const ResidualNormParams& params) {
  const gpu::LaunchShape shape{dim3(divide_up(params.rows, kRowsInBlock)), kRowsInBlock * gpu::kWarpSize};
  const int spans = divide_up(params.output.width, kSpan);
  with_type(activations, [&](auto type) {
    using A = decltype(type);
    const auto kernel = spans <= 3   ? residual_norm_kernel<A, 3>
                        : spans <= 6 ? residual_norm_kernel<A, 6>
                                     : residual_norm_kernel<A, ResidualNormParams::kWidest / kSpan>;
    gpu::launch("residual_norm", kernel, shape, queue, params);
  });
}

}  // namespace unspool::cuda
