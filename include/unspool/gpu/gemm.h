#pragma once

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/call.h"
#include "unspool/gpu/half.h"

namespace unspool::gpu {

/// Laid out as std::complex and cuComplex are.
template <class T>
struct Complex {
  T real;
  T imaginary = 0;
};

enum class Op { kNone, kTranspose, kConjugateTranspose };

/// Column-major, as in BLAS. Strides count values, and need no alignment.
template <class T>
struct GemmInput {
  const T* data = nullptr;
  /// From one column to the next, before `op`.
  std::int64_t leading = 0;
  Op op = Op::kNone;
  /// 0 gives every batch the same matrix.
  std::int64_t batch_stride = 0;
};

template <class T>
struct GemmOutput {
  T* data = nullptr;
  std::int64_t leading = 0;
  std::int64_t batch_stride = 0;
};

/// The type of alpha and beta.
template <class Out>
using GemmScalar = std::conditional_t<std::is_same_v<Out, F16> || std::is_same_v<Out, BF16>, float, Out>;

/// C[m, n] = alpha * op(A)[m, k] * op(B)[k, n] + beta * C, for each batch. m, n, k and batches are below 2^31 - 512.
template <class In, class Out = In>
struct Gemm {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  GemmInput<In> a;
  GemmInput<In> b;
  GemmOutput<Out> c;
  GemmScalar<Out> alpha{1};
  GemmScalar<Out> beta{0};
  std::int64_t batches = 1;
};

/// In and Out are one of these pairs:
///
///     F16 to F16 or float       int8_t to int32_t or float            float, Complex<float>,
///     BF16 to BF16 or float     Complex<int8_t> to Complex<float>     double or Complex<double> to itself
///
/// C is not read where beta is 0, nor A and B where alpha is 0. C shares no value with A or B.
template <class In, class Out>
void gemm(const Gemm<In, Out>& problem, On on = {});

}  // namespace unspool::gpu
