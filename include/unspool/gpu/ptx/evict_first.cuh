#pragma once

// For memory that passes through once, and should not push what is used again out of the second-level cache.

namespace unspool::gpu::ptx {

template <class T>
__device__ __forceinline__ T load_once(const T* from) {
  return __ldlu(from);
}

template <class T>
__device__ __forceinline__ void store_once(T* to, T value) {
  __stcs(to, value);
}

}  // namespace unspool::gpu::ptx
