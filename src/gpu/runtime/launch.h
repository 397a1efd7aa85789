#pragma once

#include <cuda_runtime.h>

#include "gpu/runtime/check.h"
#include "gpu/runtime/stream.h"

namespace unspool::gpu {

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
};

/// Lets a kernel use all of a multiprocessor's shared memory. Only the first call for a kernel and device does
/// anything.
void prepare_kernel(const char* name, const void* kernel, const DeviceLimits& limits);

/// The one way to launch a kernel. It calls ptx::await_predecessor(), since the queue may let it start early.
template <class Params>
void launch(const char* name, void (*kernel)(Params), const LaunchShape& shape, const Queue& queue,
            const Params& params) {
  prepare_kernel(name, reinterpret_cast<const void*>(kernel), queue.limits);
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = shape.blocks;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = queue.stream;
  config.attrs = &overlap;
  config.numAttrs = queue.overlap ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, params), "launch the kernel ", name);
}

}  // namespace unspool::gpu
