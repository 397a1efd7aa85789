#pragma once

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

__device__ __forceinline__ float sigmoid(float x) { return ptx::fast_reciprocal(1 + ptx::fast_exp2(-kLog2E * x)); }

/// For the functions that a product's epilogue takes.
__device__ __forceinline__ float activate(Nonlinearity function, float x) {
  if (function == Nonlinearity::kNone) return x;
  if (function == Nonlinearity::kRelu) return x < 0 ? 0 : x;
  if (function == Nonlinearity::kGelu) return 0.5F * x * (1 + erff(x * 0.70710678F));
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  return x * sigmoid(function == Nonlinearity::kSilu ? x : 1.59576912F * x * fmaf(0.044715F * x, x, 1));
}

__device__ __forceinline__ float activate_any(Nonlinearity function, float x) {
  if (function == Nonlinearity::kSigmoid) return sigmoid(x);
  return function == Nonlinearity::kTanh ? tanhf(x) : activate(function, x);
}

}  // namespace unspool::cuda
