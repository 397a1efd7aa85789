#pragma once

// Copies of 16 aligned bytes from global to shared memory. A thread's copies form groups, which it can wait for; other
// threads see the bytes after that wait and a barrier. Before capability 8.0 each copy is made at once.

#include <cstdint>

#include "unspool/gpu/ptx/grid.cuh"

namespace unspool::gpu::ptx {

/// Writes zeros, and reads nothing, unless `real`.
__device__ __forceinline__ void copy_async(SharedAddress to, const void* from, bool real = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(real ? 16 : 0) : "memory");
#else
  const uint4 bytes = real ? __ldcg(static_cast<const uint4*>(from)) : uint4{};
  *reinterpret_cast<uint4*>(shared_memory() + (to - shared_base())) = bytes;
#endif
}

/// A copy in two calls. Before capability 8.0 its bytes wait in registers between them, so that other work can hide the
/// latency; from 8.0 on, start() is copy_async().
class StagedCopy {
 public:
#if __CUDA_ARCH__ >= 800
  __device__ __forceinline__ void start(SharedAddress to, const void* from, bool real = true) {
    copy_async(to, from, real);
  }
  __device__ __forceinline__ void finish(SharedAddress /*to*/) const {}
#else
  __device__ __forceinline__ void start(SharedAddress /*to*/, const void* from, bool real = true) {
    bytes_ = real ? __ldcg(static_cast<const uint4*>(from)) : uint4{};
  }
  __device__ __forceinline__ void finish(SharedAddress to) const {
    *reinterpret_cast<uint4*>(shared_memory() + (to - shared_base())) = bytes_;
  }

 private:
  uint4 bytes_{};
#endif
};

__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's groups but the newest kPending.
template <int kPending>
__device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace unspool::gpu::ptx
