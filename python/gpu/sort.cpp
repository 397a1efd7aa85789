#include "bindings.h"
#include "call.h"
#include "dispatch/exported.h"
#include "dispatch/primitives.h"

namespace unspool::python {
namespace {

void sort(nb::handle call, std::string_view type, Address keys, Address sorted_keys, std::int64_t rows,
          std::int64_t columns, bool descending, std::size_t value_bytes, std::size_t value_alignment, Address values,
          Address sorted_values) {
  const gpu::KeyType key = dispatch::key_type("sort", dispatch::type_named(type));
  const gpu::SortArrays arrays{key,        at(keys),         at(sorted_keys), {value_bytes, value_alignment},
                               at(values), at(sorted_values)};
  run(call, [&](gpu::On on) { dispatch::sort(arrays, {rows, columns}, descending, on); });
}

void argsort(nb::handle call, std::string_view type, Address keys, Address indices, std::int64_t rows,
             std::int64_t columns, bool descending) {
  run(call, [&](gpu::On on) {
    dispatch::argsort(dispatch::type_named(type), at(keys), at<std::int64_t>(indices), {rows, columns}, descending, on);
  });
}

void top_k(nb::handle call, std::string_view type, Address values, Address top_values, Address top_indices,
           std::int64_t rows, std::int64_t columns, std::int64_t row_stride, std::int64_t k, bool largest) {
  const gpu::KeyType key = dispatch::key_type("top_k", dispatch::type_named(type));
  run(call, [&](gpu::On on) {
    dispatch::top_k({key, at(values), at(top_values), at<std::int32_t>(top_indices)}, {rows, columns, k, row_stride},
                    largest ? gpu::Top::kLargest : gpu::Top::kSmallest, on);
  });
}

}  // namespace

void bind_sort(nb::module_& module) { module.def("sort", sort).def("argsort", argsort).def("top_k", top_k); }

}  // namespace unspool::python
