#include "bindings.h"
#include "call.h"
#include "staged.h"
#include "unspool/gpu/top_k.h"

namespace unspool::python {
namespace {

gpu::KeyType key_type(std::string_view type, int bytes) {
  if (type.starts_with("int")) return {bytes, gpu::KeyKind::kSigned};
  return {bytes, type.starts_with("uint") || type == "bool" ? gpu::KeyKind::kUnsigned : gpu::KeyKind::kFloat};
}

void sort_rows(const gpu::SortArrays& arrays, std::int64_t rows, std::int64_t columns, bool descending, gpu::On on) {
  const gpu::SortOptions options{descending ? gpu::Order::kDescending : gpu::Order::kAscending};
  if (rows == 1) return gpu::radix_sort(arrays, columns, options, on);
  with_rows("sort", rows, columns, on, [&](const gpu::Segments& segments, gpu::On rest) {
    gpu::segmented_sort(arrays, rows * columns, segments, options, rest);
  });
}

void sort(nb::handle call, std::string_view type, int bytes, Address keys, Address sorted_keys, std::int64_t rows,
          std::int64_t columns, bool descending, std::size_t value_bytes, std::size_t value_alignment, Address values,
          Address sorted_values) {
  const gpu::SortArrays arrays{key_type(type, bytes),          at(keys),   at(sorted_keys),
                               {value_bytes, value_alignment}, at(values), at(sorted_values)};
  run(call, [&](gpu::On on) { sort_rows(arrays, rows, columns, descending, on); });
}

void argsort(nb::handle call, std::string_view type, int bytes, Address keys, Address indices, std::int64_t rows,
             std::int64_t columns, bool descending) {
  const std::int64_t count = rows * columns;
  // The sorted keys, which nobody wants, follow the unsorted indices.
  const std::int64_t key_start = (count + 31) / 32 * 32;
  run(call, [&](gpu::On on) {
    with_staged<std::int64_t>(
        "argsort", key_start + (count * bytes + 7) / 8, on,
        [&](const gpu::Queue& queue, std::int64_t* unsorted) { write_columns(queue, unsorted, rows, columns); },
        [&](std::int64_t* unsorted, gpu::On rest) {
          void* sorted_keys = unsorted == nullptr ? nullptr : unsorted + key_start;
          sort_rows(
              {key_type(type, bytes), at(keys), sorted_keys, gpu::value_type_of<std::int64_t>(), unsorted, at(indices)},
              rows, columns, descending, rest);
        });
  });
}

void top_k(nb::handle call, std::string_view type, int bytes, Address values, Address top_values, Address top_indices,
           std::int64_t rows, std::int64_t columns, std::int64_t row_stride, std::int64_t k, bool largest) {
  run(call, [&](gpu::On on) {
    gpu::top_k({key_type(type, bytes), at(values), at(top_values), at<std::int32_t>(top_indices)},
               {rows, columns, k, row_stride}, largest ? gpu::Top::kLargest : gpu::Top::kSmallest, on);
  });
}

}  // namespace

void bind_sort(nb::module_& module) { module.def("sort", sort).def("argsort", argsort).def("top_k", top_k); }

}  // namespace unspool::python
