#pragma once

#include <cuda_runtime.h>

#include <type_traits>

namespace unspool::gpu {

template <class T>
struct alignas(16) FourOf {
  T x, y, z, w;
};

/// Four sums of a product: floats, 32-bit integers or doubles.
template <class T>
using Four = std::conditional_t<std::is_same_v<T, float>, float4, FourOf<T>>;

}  // namespace unspool::gpu
