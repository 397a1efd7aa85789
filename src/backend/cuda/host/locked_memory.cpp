#include "backend/cuda/host/locked_memory.h"

#include <cuda_runtime_api.h>

#include <string>

#include "unspool/gpu/runtime/check.h"

namespace unspool::cuda {

LockedMemory::LockedMemory(std::span<std::byte> memory)
    : locked_(nullptr, [](void* pointer) { cudaHostUnregister(pointer); }) {
  gpu::check(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterMapped), "lock ",
             (std::to_string(memory.size()) + " bytes of host memory").c_str());
  locked_.reset(memory.data());
  gpu::check(cudaHostGetDevicePointer(&on_device_, memory.data(), 0), "map host memory");
}

}  // namespace unspool::cuda
