#include "unspool/gpu/runtime/launch.h"

#include <future>
#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace unspool::gpu {
namespace {

cudaError_t set_attribute(int device, const void* kernel, cudaFuncAttribute attribute, int value) {
  if (cudaPeekAtLastError() == cudaSuccess) return cudaFuncSetAttribute(kernel, attribute, value);
  // That call clears its thread's last error, which is the caller's to read.
  return std::async(std::launch::async,
                    [=] {
                      const cudaError_t status = cudaSetDevice(device);
                      return status != cudaSuccess ? status : cudaFuncSetAttribute(kernel, attribute, value);
                    })
      .get();
}

}  // namespace

void prepare_kernel(const char* name, const void* kernel, int shared_bytes, const Queue& queue) {
  if (shared_bytes > queue.limits.shared_bytes) {
    throw Error(std::string("the GPU could not launch the kernel ") + name + ": it needs " +
                std::to_string(shared_bytes) + " bytes of shared memory, and a block can have " +
                std::to_string(queue.limits.shared_bytes));
  }
  const bool shares = queue.overlap && !queue.keeps_cache;
  if (shared_bytes <= kPlainSharedBytes && !shares) return;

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
    check(set_attribute(device, kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, queue.limits.shared_bytes),
          "load the kernel ", name);
    settings.shared_bytes = queue.limits.shared_bytes;
  }
  // Kernels can share a multiprocessor only while they agree on how its cache and shared memory are divided.
  if (shares && !settings.overlaps) {
    check(set_attribute(device, kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
          "load the kernel ", name);
    settings.overlaps = true;
  }
}

}  // namespace unspool::gpu
