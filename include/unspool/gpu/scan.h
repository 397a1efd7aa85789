#pragma once

// Scans and reductions of arrays in device memory. `combine` is associative, and gets earlier items on the left. The
// order of its calls depends only on the types, the count and the offsets, so floats have the same bits on every run.
//
// Sum, Min and Max are precompiled for uint8_t, 32-bit and 64-bit integers, float and double. Include scan.cuh for
// other types and operators.

#include <cstdint>

#include "unspool/gpu/call.h"
#include "unspool/gpu/operators.h"
#include "unspool/gpu/segmented_sort.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

enum class Result : std::uint8_t { kInclusive, kExclusive, kTotal };

/// Takes no part in deduction, so that a literal can stand for any T.
template <class T>
struct Exactly {
  using Type = T;
};

template <class T>
struct Request {
  const char* name;
  Result result;
  const T* items;
  T* out;
  std::int64_t count;
  /// On the host. Null for kInclusive.
  const T* initial;
  const Segments* segments;
};

template <class T, class Combine>
void run(const Request<T>& request, Combine combine, const On& on);

}  // namespace unspool::gpu::scanning

namespace unspool::gpu {

/// out[i] combines items 0 to i. In every scan `out` is either `items` or apart from it.
template <class T, class Combine = Sum>
void inclusive_scan(const T* items, T* out, std::int64_t count, Combine combine = {}, On on = {}) {
  scanning::run<T>({"inclusive_scan", scanning::Result::kInclusive, items, out, count, nullptr, nullptr}, combine, on);
}

/// out[i] combines `initial` and the items before i.
template <class T, class Combine = Sum>
void exclusive_scan(const T* items, T* out, std::int64_t count, typename scanning::Exactly<T>::Type initial = {},
                    Combine combine = {}, On on = {}) {
  scanning::run<T>({"exclusive_scan", scanning::Result::kExclusive, items, out, count, &initial, nullptr}, combine, on);
}

/// *out, in device memory apart from the items, combines `initial` and all items.
template <class T, class Combine = Sum>
void reduce(const T* items, T* out, std::int64_t count, typename scanning::Exactly<T>::Type initial = {},
            Combine combine = {}, On on = {}) {
  scanning::run<T>({"reduce", scanning::Result::kTotal, items, out, count, &initial, nullptr}, combine, on);
}

/// Scans each segment on its own. Here and below the segments cover the array: the offsets run from 0 to `count`.
template <class T, class Combine = Sum>
void segmented_inclusive_scan(const T* items, T* out, std::int64_t count, Segments segments, Combine combine = {},
                              On on = {}) {
  scanning::run<T>({"segmented_inclusive_scan", scanning::Result::kInclusive, items, out, count, nullptr, &segments},
                   combine, on);
}

template <class T, class Combine = Sum>
void segmented_exclusive_scan(const T* items, T* out, std::int64_t count, Segments segments,
                              typename scanning::Exactly<T>::Type initial = {}, Combine combine = {}, On on = {}) {
  scanning::run<T>({"segmented_exclusive_scan", scanning::Result::kExclusive, items, out, count, &initial, &segments},
                   combine, on);
}

/// out[i] combines `initial` and the items of segment i, which may be empty.
template <class T, class Combine = Sum>
void segmented_reduce(const T* items, T* out, std::int64_t count, Segments segments,
                      typename scanning::Exactly<T>::Type initial = {}, Combine combine = {}, On on = {}) {
  scanning::run<T>({"segmented_reduce", scanning::Result::kTotal, items, out, count, &initial, &segments}, combine, on);
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
