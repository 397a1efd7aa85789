#include "dispatch/current_device.h"

#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/device.h"

namespace unspool::dispatch {

CurrentDevice::CurrentDevice(int index) : index_(index) {
  const cudaError_t status = cudaGetDevice(&previous_);
  // This throws the better reason, where there is no driver or no GPU.
  if (status != cudaSuccess) gpu::current_limits();
  gpu::check(status, "be found");
  gpu::check(cudaSetDevice(index), "be opened");
}

CurrentDevice::~CurrentDevice() {
  if (previous_ != index_) cudaSetDevice(previous_);
}

}  // namespace unspool::dispatch
