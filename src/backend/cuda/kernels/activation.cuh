#pragma once

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

__device__ __forceinline__ float sigmoid(float x) { return ptx::fast_reciprocal(1 + ptx::fast_exp2(-kLog2E * x)); }
__device__ __forceinline__ float silu(float x) { return x * sigmoid(x); }

/// For the functions that a product's epilogue takes. Two values share the branches, so that their latencies overlap.
__device__ __forceinline__ float2 activate(Nonlinearity function, float2 values) {
  const auto both = [&](auto each) { return float2{each(values.x), each(values.y)}; };
  if (function == Nonlinearity::kNone) return values;
  if (function == Nonlinearity::kRelu) return both([](float x) { return x < 0 ? 0 : x; });
  if (function == Nonlinearity::kGelu) return both([](float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); });
  // (1 + tanh(u)) / 2 is the logistic function of 2u.
  return both([&](float x) {
    return x * sigmoid(function == Nonlinearity::kSilu ? x : 1.59576912F * x * fmaf(0.044715F * x, x, 1));
  });
}

__device__ __forceinline__ float2 activate_any(Nonlinearity function, float2 values) {
  if (function == Nonlinearity::kSigmoid) return {sigmoid(values.x), sigmoid(values.y)};
  return function == Nonlinearity::kTanh ? float2{tanhf(values.x), tanhf(values.y)} : activate(function, values);
}

__device__ __forceinline__ float activate_any(Nonlinearity function, float x) {
  return activate_any(function, float2{x, x}).x;
}

}  // namespace unspool::cuda
