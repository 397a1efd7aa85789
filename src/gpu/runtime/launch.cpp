#include "gpu/runtime/launch.h"

#include <mutex>
#include <set>
#include <utility>

namespace unspool::gpu {

void prepare_kernel(const char* name, const void* kernel, const DeviceLimits& limits) {
  static std::mutex mutex;
  static std::set<std::pair<int, const void*>> prepared;
  int device = 0;
  check(cudaGetDevice(&device), "be queried");
  const std::scoped_lock lock(mutex);
  if (prepared.contains({device, kernel})) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limits.shared_bytes),
        "load the kernel ", name);
  // Kernels can share a multiprocessor only while they agree on how its cache and shared memory are divided.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "load the kernel ", name);
  prepared.insert({device, kernel});
}

}  // namespace unspool::gpu
