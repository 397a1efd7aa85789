#include "bindings.h"
#include "call.h"
#include "dispatch/primitives.h"

namespace unspool::python {
namespace {

void scan(nb::handle call, std::string_view type, Address items, Address out, std::int64_t rows, std::int64_t columns,
          std::string_view op, bool exclusive) {
  using dispatch::Combine;
  const Combine combine = op == "sum" ? Combine::kSum : op == "min" ? Combine::kMin : Combine::kMax;
  const dispatch::Scan job{dispatch::type_named(type), at(items), at(out), {rows, columns}, combine, exclusive};
  run(call, [&](gpu::On on) { dispatch::scan(job, on); });
}

}  // namespace

void bind_scan(nb::module_& module) { module.def("scan", scan); }

}  // namespace unspool::python
