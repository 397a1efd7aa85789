#include <string>

#include "dispatch/primitives.h"

namespace unspool::dispatch {
namespace {

template <class T>
gpu::GemmInput<T> input_as(const gpu::GemmInput<void>& input) {
  return {static_cast<const T*>(input.data), input.leading, input.op, input.batch_stride};
}

template <class T>
T scalar_as(std::complex<double> value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value.real());
  } else {
    return {static_cast<decltype(T::real)>(value.real()), static_cast<decltype(T::real)>(value.imag())};
  }
}

template <class In, class Out = In>
void multiply(const Gemm& job, gpu::On on) {
  using Scalar = gpu::GemmScalar<Out>;
  gpu::gemm<In, Out>({.m = job.m,
                      .n = job.n,
                      .k = job.k,
                      .a = input_as<In>(job.a),
                      .b = input_as<In>(job.b),
                      .c = {static_cast<Out*>(job.c.data), job.c.leading, job.c.batch_stride},
                      .alpha = scalar_as<Scalar>(job.alpha),
                      .beta = scalar_as<Scalar>(job.beta),
                      .batches = job.batches},
                     on);
}

}  // namespace

void gemm(const Gemm& job, gpu::On on) {
  using gpu::BF16, gpu::Complex, gpu::F16, std::int8_t;
  const auto is = [&](Type in, Type out) { return job.type == in && job.out_type == out; };
  if (is(Type::kF16, Type::kF16)) return multiply<F16>(job, on);
  if (is(Type::kF16, Type::kF32)) return multiply<F16, float>(job, on);
  if (is(Type::kBF16, Type::kBF16)) return multiply<BF16>(job, on);
  if (is(Type::kBF16, Type::kF32)) return multiply<BF16, float>(job, on);
  if (is(Type::kI8, Type::kI32)) return multiply<int8_t, std::int32_t>(job, on);
  if (is(Type::kI8, Type::kF32)) return multiply<int8_t, float>(job, on);
  if (is(Type::kF32, Type::kF32)) return multiply<float>(job, on);
  if (is(Type::kF64, Type::kF64)) return multiply<double>(job, on);
  if (is(Type::kComplexI8, Type::kComplexF32)) return multiply<Complex<int8_t>, Complex<float>>(job, on);
  if (is(Type::kComplexF32, Type::kComplexF32)) return multiply<Complex<float>>(job, on);
  if (is(Type::kComplexF64, Type::kComplexF64)) return multiply<Complex<double>>(job, on);
  throw InputError(
      "gemm: there is no kernel from " + std::string(name_of(job.type)) + " to " + std::string(name_of(job.out_type)),
      "type");
}

}  // namespace unspool::dispatch
