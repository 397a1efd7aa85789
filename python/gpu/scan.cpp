#include "unspool/gpu/scan.h"

#include <limits>

#include "bindings.h"
#include "call.h"
#include "staged.h"

namespace unspool::python {
namespace {

struct ScanJob {
  Address items;
  Address out;
  std::int64_t rows;
  std::int64_t columns;
  bool exclusive;
};

template <class T, class Combine>
void scan_rows(const ScanJob& job, Combine combine, T identity, gpu::On on) {
  const T* items = at<T>(job.items);
  T* out = at<T>(job.out);
  const std::int64_t count = job.rows * job.columns;
  if (job.rows == 1) {
    if (job.exclusive) return gpu::exclusive_scan(items, out, count, identity, combine, on);
    return gpu::inclusive_scan(items, out, count, combine, on);
  }
  with_rows("scan", job.rows, job.columns, on, [&](const gpu::Segments& rows, gpu::On rest) {
    if (job.exclusive) return gpu::segmented_exclusive_scan(items, out, count, rows, identity, combine, rest);
    gpu::segmented_inclusive_scan(items, out, count, rows, combine, rest);
  });
}

template <class T>
void scan_as(const ScanJob& job, std::string_view op, gpu::On on) {
  using Limits = std::numeric_limits<T>;
  if (op == "sum") return scan_rows<T>(job, gpu::Sum{}, 0, on);
  if (op == "min") return scan_rows<T>(job, gpu::Min{}, Limits::has_infinity ? Limits::infinity() : Limits::max(), on);
  scan_rows<T>(job, gpu::Max{}, Limits::has_infinity ? -Limits::infinity() : Limits::lowest(), on);
}

void scan(nb::handle call, std::string_view type, Address items, Address out, std::int64_t rows, std::int64_t columns,
          std::string_view op, bool exclusive) {
  const ScanJob job{items, out, rows, columns, exclusive};
  run(call, [&](gpu::On on) {
    if (type == "uint8") return scan_as<std::uint8_t>(job, op, on);
    if (type == "int32") return scan_as<std::int32_t>(job, op, on);
    if (type == "uint32") return scan_as<std::uint32_t>(job, op, on);
    if (type == "int64") return scan_as<std::int64_t>(job, op, on);
    if (type == "uint64") return scan_as<std::uint64_t>(job, op, on);
    if (type == "float32") return scan_as<float>(job, op, on);
    if (type == "float64") return scan_as<double>(job, op, on);
    refuse_type(type);
  });
}

}  // namespace

void bind_scan(nb::module_& module) { module.def("scan", scan); }

}  // namespace unspool::python
