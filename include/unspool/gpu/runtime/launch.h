#pragma once

#include <cuda_runtime.h>

#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::gpu {

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  /// Blocks in a cluster. More than 1 needs capability 9.0.
  int cluster = 1;
};

/// Checks a launch's shared memory against the device's limit, and sets what the kernel needs in order to have it.
void prepare_kernel(const char* name, const void* kernel, int shared_bytes, const Queue& queue);

/// The one way to launch a kernel. Where the queue may let it start early (programmatic dependent launch), the kernel
/// must call ptx::await_predecessor().
template <class Params>
void launch(const char* name, void (*kernel)(Params), const LaunchShape& shape, const Queue& queue,
            const Params& params) {
  prepare_kernel(name, reinterpret_cast<const void*>(kernel), shape.shared_bytes, queue);
#if CUDART_VERSION >= 11080
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (queue.overlap) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  cudaLaunchConfig_t config{};
  config.gridDim = shape.blocks;
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = queue.stream;
  config.attrs = attributes;
  config.numAttrs = count;
  check(cudaLaunchKernelEx(&config, kernel, params), "launch the kernel ", name);
#else
  void* arguments[] = {const_cast<Params*>(&params)};
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), shape.blocks, dim3(shape.threads), arguments,
                         shape.shared_bytes, queue.stream),
        "launch the kernel ", name);
#endif
}

}  // namespace unspool::gpu
