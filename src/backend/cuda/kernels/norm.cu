// A block for each row. Bound by memory for prompts, and by latency for a few rows.

#include "backend/cuda/kernels/row_norm.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(RowNorm::kThreads) norm_kernel(NormParams p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const RowNorm row_norm(p, row);
  ptx::await_predecessor();
  row_norm.run(row, *reinterpret_cast<RowNorm::Scratch*>(ptx::shared_memory()),
               [&](int column, float4 values) { store_normed<T>(p, row, column, values); });
}

}  // namespace

void norm(const gpu::Queue& queue, Format format, const NormParams& params) {
  const gpu::LaunchShape shape{dim3(params.rows), RowNorm::kThreads, sizeof(RowNorm::Scratch)};
  with_type(format, [&](auto type) { gpu::launch("norm", norm_kernel<decltype(type)>, shape, queue, params); });
}

}  // namespace unspool::cuda
