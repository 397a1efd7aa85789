#include "unspool/gpu/runtime/launch.h"

#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace unspool::gpu {

void prepare_kernel(const char* name, const void* kernel, int shared_bytes, const Queue& queue) {
  if (shared_bytes > queue.limits.shared_bytes) {
    throw Error(std::string("the GPU could not launch the kernel ") + name + ": it needs " +
                std::to_string(shared_bytes) + " bytes of shared memory, and a block can have " +
                std::to_string(queue.limits.shared_bytes));
  }
  if (shared_bytes <= kPlainSharedBytes && !queue.overlap) return;

  struct Settings {
    int shared_bytes = kPlainSharedBytes;
    bool overlaps = false;
  };
  static std::mutex mutex;
  static std::map<std::pair<int, const void*>, Settings> prepared;
  int device = 0;
  check(cudaGetDevice(&device), "be queried");
  const std::scoped_lock lock(mutex);
  Settings& settings = prepared[{device, kernel}];
  if (shared_bytes > settings.shared_bytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, queue.limits.shared_bytes),
          "load the kernel ", name);
    settings.shared_bytes = queue.limits.shared_bytes;
  }
  // Kernels can share a multiprocessor only while they agree on how its cache and shared memory are divided.
  if (queue.overlap && !settings.overlaps) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
          "load the kernel ", name);
    settings.overlaps = true;
  }
}

}  // namespace unspool::gpu
