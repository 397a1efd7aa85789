// The norm as a kernel of its own. mma/streamed_linear.cu can instead fuse it into a product.

#include "backend/cuda/kernels/row_norm.cuh"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::cuda {
namespace {

/// RMS norm or layer norm of each fp32 row, written in the format T.
///
/// A block of 256 threads takes one row, and a thread four values in every 1,024 (see RowNorm). The variance takes one
/// block-wide reduction with a barrier, and a layer norm's mean takes another. Memory bandwidth is the limit in
/// prefill, and latency for the few rows of decode.
template <class T, bool kAdds, class Norm = RowNorm>
__global__ void __launch_bounds__(RowNorm::kThreads) norm_kernel(NormParams p) {
  ptx::release_successor();
  const auto row = static_cast<int>(blockIdx.x);
  const Norm row_norm(p, row);
  ptx::await_predecessor();
  row_norm.run(
      row, *reinterpret_cast<typename Norm::Scratch*>(ptx::shared_memory()),
      [&](int column, float4 values) { store_normed<T>(p, row, column, values * p.scale); },
      kAdds ? row_of(p.addend, row, padded(p.width)) : nullptr);
}

}  // namespace

void norm(const gpu::Queue& queue, Format format, const NormParams& params) {
  const gpu::LaunchShape shape{dim3(params.rows), RowNorm::kThreads, sizeof(RowNorm::Scratch)};
  with_type(format, [&](auto type) {
    using T = decltype(type);
    // Fewer registers let more narrow rows load at once.
    const auto kernel = params.addend != nullptr ? norm_kernel<T, true>
                        : params.width <= 2048   ? norm_kernel<T, false, HeldRowNorm<2>>
                                                 : norm_kernel<T, false>;
    gpu::launch("norm", kernel, shape, queue, params);
  });
}

}  // namespace unspool::cuda
