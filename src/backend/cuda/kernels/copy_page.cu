// A block for each layer, and 16 bytes at a time for each thread.

#include "backend/cuda/kernels/copy_page.h"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) copy_page_kernel(CopyPageParams p) {
  gpu::ptx::await_predecessor();
  const std::int64_t chunks = p.page_bytes / 16;
  uint4* layer = static_cast<uint4*>(p.cache) + chunks * p.pages * blockIdx.x;
  for (int i = gpu::thread_index(); i < chunks; i += kThreads) layer[p.to * chunks + i] = layer[p.from * chunks + i];
}

}  // namespace

void copy_page(const gpu::Queue& queue, const CopyPageParams& params) {
  gpu::launch("copy_page", copy_page_kernel, {dim3(params.layers), kThreads}, queue, params);
}

}  // namespace unspool::cuda
