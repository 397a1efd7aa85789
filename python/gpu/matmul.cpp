#include <nanobind/stl/complex.h>
#include <nanobind/stl/tuple.h>

#include "bindings.h"
#include "call.h"
#include "dispatch/primitives.h"

namespace unspool::python {
namespace {

/// The address, the stride between lines, whether the lines are columns, and the stride between batches.
using Operand = std::tuple<Address, std::int64_t, bool, std::int64_t>;

gpu::GemmInput<void> transpose_of(const Operand& operand) {
  const auto [address, leading, by_columns, batch_stride] = operand;
  return {at(address), leading, by_columns ? gpu::Op::kTranspose : gpu::Op::kNone, batch_stride};
}

/// Row-major: out[m, n] = alpha * a[m, k] * b[k, n] + beta * out. gemm() is column-major, so it is asked for the
/// transpose of out.
void matmul(nb::handle call, std::string_view type, std::string_view out_type, const Operand& a, const Operand& b,
            Address out, std::int64_t batches, std::int64_t m, std::int64_t n, std::int64_t k,
            std::complex<double> alpha, std::complex<double> beta) {
  const dispatch::Gemm job{.type = dispatch::type_named(type),
                           .out_type = dispatch::type_named(out_type),
                           .m = n,
                           .n = m,
                           .k = k,
                           .a = transpose_of(b),
                           .b = transpose_of(a),
                           .c = {at(out), n, m * n},
                           .alpha = alpha,
                           .beta = beta,
                           .batches = batches};
  run(call, [&](gpu::On on) { dispatch::gemm(job, on); });
}

}  // namespace

void bind_matmul(nb::module_& module) { module.def("matmul", matmul); }

}  // namespace unspool::python
