#pragma once

#include <cuda_runtime.h>

#include <string>

#include "unspool/error.h"

namespace unspool::gpu {

/// Throws Error unless `status` is success. `action` completes "could not ...".
inline void check(cudaError_t status, const char* action, const char* subject = "") {
  if (status == cudaSuccess) return;
  // Clear it, or the caller's next check would be blamed for it.
  cudaGetLastError();
  throw Error(std::string("the GPU could not ") + action + subject + ": " + cudaGetErrorString(status) +
              " (CUDA error " + std::to_string(static_cast<int>(status)) + ")");
}

}  // namespace unspool::gpu
