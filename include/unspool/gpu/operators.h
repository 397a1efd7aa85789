#pragma once

// The operators that scans and reductions are precompiled for.

#include <cuda_runtime.h>

#include <cmath>

namespace unspool::gpu {

struct Sum {
  template <class T>
  __device__ T operator()(T left, T right) const {
    return left + right;
  }
};

/// Min and Max pass over NaNs, as fmin() and fmax() do.
struct Min {
  __device__ float operator()(float left, float right) const { return fminf(left, right); }
  __device__ double operator()(double left, double right) const { return fmin(left, right); }
  template <class T>
  __device__ T operator()(T left, T right) const {
    return right < left ? right : left;
  }
};

struct Max {
  __device__ float operator()(float left, float right) const { return fmaxf(left, right); }
  __device__ double operator()(double left, double right) const { return fmax(left, right); }
  template <class T>
  __device__ T operator()(T left, T right) const {
    return left < right ? right : left;
  }
};

}  // namespace unspool::gpu
