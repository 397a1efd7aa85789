#pragma once

#include "backend/cuda/kernels/plain/kernels.h"
#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

template <class A>
__device__ __forceinline__ float read(const DeviceValue& value, int row, int column) {
  const std::int64_t at = std::int64_t{row} * padded(value.width) + column;
  return value.wide != nullptr ? value.wide[at] : load1(static_cast<const A*>(value.narrow) + at);
}

template <class A>
__device__ __forceinline__ void write(const DeviceValue& value, int row, int column, float number) {
  const std::int64_t at = std::int64_t{row} * padded(value.width) + column;
  if (value.wide != nullptr) value.wide[at] = number;
  if (value.narrow != nullptr) store1(static_cast<A*>(value.narrow) + at, number);
}

}  // namespace unspool::cuda
