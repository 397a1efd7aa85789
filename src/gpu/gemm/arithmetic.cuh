#pragma once

#include "unspool/gpu/gemm.h"
#include "unspool/gpu/ptx/ptx.cuh"

namespace unspool::gpu::gemm_kernels {

/// Integers wrap.
__device__ inline int add_product(int sum, int a, int b) {
  return static_cast<int>(static_cast<unsigned>(sum) + static_cast<unsigned>(a) * static_cast<unsigned>(b));
}
__device__ inline float add_product(float sum, float a, float b) { return fmaf(a, b, sum); }
__device__ inline double add_product(double sum, double a, double b) { return fma(a, b, sum); }

template <class T>
__device__ Complex<T> add_product(Complex<T> sum, Complex<T> a, Complex<T> b) {
  return {add_product(add_product(sum.real, a.real, b.real), -a.imaginary, b.imaginary),
          add_product(add_product(sum.imaginary, a.real, b.imaginary), a.imaginary, b.real)};
}

template <class T>
__device__ T times(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a * b;
  } else {
    return add_product(T{}, a, b);
  }
}

template <class T>
__device__ bool is_zero(T value) {
  return value == 0;
}

template <class T>
__device__ bool is_zero(Complex<T> value) {
  return value.real == 0 && value.imaginary == 0;
}

}  // namespace unspool::gpu::gemm_kernels
