#pragma once

#include <cstdint>

namespace unspool::gpu::ptx {

/// The capability that the running code was written for, as 86 for 8.6.
__device__ __forceinline__ int code_capability() {
#ifdef __CUDA_ARCH__
  return __CUDA_ARCH__ / 10;
#else
  return 0;
#endif
}

/// The block's dynamic shared memory. Kernels declare no other, so the host harness knows its exact bounds.
__device__ __forceinline__ char* shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

/// A place in shared memory as the copy and matrix instructions take it: 32 bits, with plain integer arithmetic.
using SharedAddress = std::uint32_t;

/// The address of shared_memory(), a multiple of 128.
__device__ __forceinline__ SharedAddress shared_base() {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(shared_memory()));
}

/// Makes the compiler keep an address in a register, and reach its neighbours by constant offsets.
__device__ __forceinline__ SharedAddress pinned(SharedAddress address) {
  asm volatile("" : "+r"(address));
  return address;
}

template <class T>
__device__ __forceinline__ const T* pinned(const T* address) {
  asm volatile("" : "+l"(address));
  return address;
}

/// Programmatic dependent launch: lets the stream's next kernel start, if it was launched to overlap, once every block
/// has called this.
__device__ __forceinline__ void release_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits until the stream's previous kernel has ended and its writes are visible. Before this call a kernel may write
/// no global memory, and read only what no recent kernel writes. Every block calls it, even one without work: the next
/// kernel relies on this one to have waited for all earlier ones.
__device__ __forceinline__ void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace unspool::gpu::ptx
