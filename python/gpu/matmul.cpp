#include <nanobind/stl/complex.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "call.h"
#include "unspool/gpu/gemm.h"

namespace unspool::python {
namespace {

/// The address, the stride between lines, whether the lines are columns, and the stride between batches.
using Operand = std::tuple<Address, std::int64_t, bool, std::int64_t>;

/// Row-major: out[m, n] = alpha * a[m, k] * b[k, n] + beta * out.
struct MatmulJob {
  Operand a;
  Operand b;
  Address out;
  std::int64_t batches;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  std::complex<double> alpha;
  std::complex<double> beta;
};

template <class T>
gpu::GemmInput<T> transpose_of(const Operand& operand) {
  const auto [address, leading, by_columns, batch_stride] = operand;
  return {at<T>(address), leading, by_columns ? gpu::Op::kTranspose : gpu::Op::kNone, batch_stride};
}

template <class T>
T scalar_as(std::complex<double> value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(value.real());
  } else {
    return {static_cast<decltype(T::real)>(value.real()), static_cast<decltype(T::real)>(value.imag())};
  }
}

/// gemm() is column-major, so it is asked for the transpose of out.
template <class In, class Out = In>
void multiply(const MatmulJob& job, gpu::On on) {
  using Scalar = gpu::GemmScalar<Out>;
  gpu::gemm<In, Out>({.m = job.n,
                      .n = job.m,
                      .k = job.k,
                      .a = transpose_of<In>(job.b),
                      .b = transpose_of<In>(job.a),
                      .c = {at<Out>(job.out), job.n, job.m * job.n},
                      .alpha = scalar_as<Scalar>(job.alpha),
                      .beta = scalar_as<Scalar>(job.beta),
                      .batches = job.batches},
                     on);
}

void matmul(nb::handle call, std::string_view type, std::string_view out_type, const Operand& a, const Operand& b,
            Address out, std::int64_t batches, std::int64_t m, std::int64_t n, std::int64_t k,
            std::complex<double> alpha, std::complex<double> beta) {
  const MatmulJob job{a, b, out, batches, m, n, k, alpha, beta};
  const bool to_float = out_type == "float32";
  run(call, [&](gpu::On on) {
    using gpu::BF16, gpu::F16, std::int8_t;
    if (type == "float16") return to_float ? multiply<F16, float>(job, on) : multiply<F16>(job, on);
    if (type == "bfloat16") return to_float ? multiply<BF16, float>(job, on) : multiply<BF16>(job, on);
    if (type == "int8") return to_float ? multiply<int8_t, float>(job, on) : multiply<int8_t, std::int32_t>(job, on);
    if (type == "float32") return multiply<float>(job, on);
    if (type == "float64") return multiply<double>(job, on);
    if (type == "complex64") return multiply<gpu::Complex<float>>(job, on);
    if (type == "complex128") return multiply<gpu::Complex<double>>(job, on);
    refuse_type(type);
  });
}

}  // namespace

void bind_matmul(nb::module_& module) { module.def("matmul", matmul); }

}  // namespace unspool::python
