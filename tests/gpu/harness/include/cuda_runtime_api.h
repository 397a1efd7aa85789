#pragma once

// The calls of the CUDA runtime that only host code makes.

#include <cuda_runtime.h>

inline constexpr unsigned cudaHostRegisterMapped = 2;  // NOLINT(readability-identifier-naming)

cudaError_t cudaHostRegister(void* memory, std::size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* memory);
cudaError_t cudaHostGetDevicePointer(void** on_device, void* memory, unsigned flags);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
