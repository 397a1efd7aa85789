#pragma once

#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/device.h"

namespace unspool::dispatch {

/// Other libraries share the thread's current GPU with us, so it is put back.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index) : index_(index) {
    const cudaError_t status = cudaGetDevice(&previous_);
    // This throws the better reason, where there is no driver or no GPU.
    if (status != cudaSuccess) gpu::current_limits();
    gpu::check(status, "be found");
    gpu::check(cudaSetDevice(index), "be opened");
  }
  ~CurrentDevice() {
    if (previous_ != index_) cudaSetDevice(previous_);
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace unspool::dispatch
