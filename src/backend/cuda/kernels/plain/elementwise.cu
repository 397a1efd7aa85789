// Operations that work value by value, and conversions between a value's forms.

#include "backend/cuda/kernels/activation.cuh"
#include "backend/cuda/kernels/plain/value.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kEach = 4;

/// f(input) * multiplier * scale + addend.
///
/// A block takes 1,024 columns of one row, and a thread every 256th of them, since a slice may start anywhere. Threads
/// do not synchronise. Latency is the limit for a few rows, and memory bandwidth for many.
template <class A>
__global__ void __launch_bounds__(kThreads) elementwise_kernel(ElementwiseParams p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const int source = p.source_rows != nullptr ? p.source_rows[row] : row;
  const auto column_of = [](int i) {
    return (static_cast<int>(blockIdx.y) * kEach + i) * kThreads + gpu::thread_index();
  };
  ptx::await_predecessor();
  float inputs[kEach];
  float multipliers[kEach];
  float addends[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int column = min(column_of(i), p.output.width - 1);
    const int from = p.columns != nullptr ? static_cast<int>(p.columns[column]) : p.first_column + column;
    inputs[i] = read<A>(p.input, source, from) * (p.factors != nullptr ? p.factors[column] : 1);
    multipliers[i] = p.multiplier.exists() ? read<A>(p.multiplier, row, column) : 1;
    addends[i] = p.addend.exists() ? read<A>(p.addend, row, column) : 0;
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (column_of(i) >= padded(p.output.width)) break;
    const float result = fmaf(activate_any(p.nonlinearity, inputs[i]) * multipliers[i], p.scale, addends[i]);
    write<A>(p.output, row, column_of(i), column_of(i) < p.output.width ? result : 0);
  }
}

}  // namespace

void elementwise(const gpu::Queue& queue, Format activations, const ElementwiseParams& params) {
  const dim3 blocks(params.rows, divide_up(params.output.width, kThreads * kEach));
  with_type(activations, [&](auto type) {
    gpu::launch("elementwise", elementwise_kernel<decltype(type)>, {blocks, kThreads}, queue, params);
  });
}

}  // namespace unspool::cuda
