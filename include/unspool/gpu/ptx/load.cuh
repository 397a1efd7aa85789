#pragma once

// Loads from global memory, by who wrote it and when.

namespace unspool::gpu::ptx {

/// For memory that no running kernel writes, and that this block reads once.
__device__ __forceinline__ uint4 load_constant(const uint4* from) {
#if __CUDA_ARCH__ >= 700
  uint4 words;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "l"(from));
  return words;
#else
  return __ldg(from);
#endif
}

/// For what an earlier kernel wrote. Maxwell and most Pascal cards cache only read-only loads, but where kernels
/// overlap the compiler could lift one above await_predecessor().
template <class T>
__device__ __forceinline__ T load_input(const T* from) {
#if __CUDA_ARCH__ >= 700
  return *from;
#else
  return __ldg(from);
#endif
}

/// For what another block of the same launch wrote: it bypasses this multiprocessor's L1 cache.
template <class T>
__device__ __forceinline__ T load_coherent(const T* from) {
  return __ldcg(from);
}

/// Counts one of `expected` arrivals, and is true for the last, which leaves the count at 0. What this thread wrote or
/// saw before is visible to the last one.
__device__ __forceinline__ bool count_arrival(int* arrivals, int expected) {
  const unsigned last = expected - 1;
  unsigned before;
#if __CUDA_ARCH__ >= 700
  asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(arrivals), "r"(last) : "memory");
#else
  __threadfence();
  before = atomicInc(reinterpret_cast<unsigned*>(arrivals), last);
  if (before == last) __threadfence();
#endif
  return before == last;
}

/// Starts to bring the bytes around `from` into the second-level cache.
__device__ __forceinline__ void prefetch(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

/// A 32-bit or 64-bit word that blocks use to signal each other while they run. It is read and written whole, and
/// orders nothing else: that takes __threadfence().
template <class T>
__device__ __forceinline__ T load_signal(const T* from) {
  return *static_cast<const volatile T*>(from);
}

template <class T>
__device__ __forceinline__ void store_signal(T* to, T value) {
  *static_cast<volatile T*>(to) = value;
}

}  // namespace unspool::gpu::ptx
