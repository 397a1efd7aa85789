#include "unspool/gpu/scan.h"

#include <limits>

#include "dispatch/primitives.h"
#include "dispatch/staged.h"

namespace unspool::dispatch {
namespace {

template <class T, class Operator>
void scan_rows(const Scan& job, Operator combine, T identity, gpu::On on) {
  const T* items = static_cast<const T*>(job.items);
  T* out = static_cast<T*>(job.out);
  const std::int64_t count = job.shape.items();
  if (job.shape.rows == 1) {
    if (job.exclusive) return gpu::exclusive_scan(items, out, count, identity, combine, on);
    return gpu::inclusive_scan(items, out, count, combine, on);
  }
  with_rows("scan", job.shape.rows, job.shape.columns, on, [&](const gpu::Segments& rows, gpu::On rest) {
    if (job.exclusive) return gpu::segmented_exclusive_scan(items, out, count, rows, identity, combine, rest);
    gpu::segmented_inclusive_scan(items, out, count, rows, combine, rest);
  });
}

template <class T>
void scan_as(const Scan& job, gpu::On on) {
  using Limits = std::numeric_limits<T>;
  switch (job.combine) {
    case Combine::kSum: return scan_rows<T>(job, gpu::Sum{}, 0, on);
    case Combine::kMin:
      return scan_rows<T>(job, gpu::Min{}, Limits::has_infinity ? Limits::infinity() : Limits::max(), on);
    case Combine::kMax:
      return scan_rows<T>(job, gpu::Max{}, Limits::has_infinity ? -Limits::infinity() : Limits::lowest(), on);
  }
}

}  // namespace

void scan(const Scan& job, gpu::On on) {
  switch (job.type) {
    case Type::kU8: return scan_as<std::uint8_t>(job, on);
    case Type::kI32: return scan_as<std::int32_t>(job, on);
    case Type::kU32: return scan_as<std::uint32_t>(job, on);
    case Type::kI64: return scan_as<std::int64_t>(job, on);
    case Type::kU64: return scan_as<std::uint64_t>(job, on);
    case Type::kF32: return scan_as<float>(job, on);
    case Type::kF64: return scan_as<double>(job, on);
    default: refuse_type("scan", job.type);
  }
}

}  // namespace unspool::dispatch
