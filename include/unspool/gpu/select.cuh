#pragma once

// select.h for any trivially copyable types, and any predicate or operator whose const call runs on the device.

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "unspool/gpu/device/select_kernels.cuh"
#include "unspool/gpu/select.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

/// An argument. Only the first item of an output is sure to be written, so only that can be checked.
struct Array {
  template <class T>
  Array(const char* argument, const T* array, std::int64_t items)
      : name(argument), memory(array), count(items), bytes(items * sizeof(T)), alignment(alignof(T)) {}

  const char* name;
  const void* memory;
  std::int64_t count;
  std::size_t bytes;
  std::size_t alignment;
};

inline void require_arrays(const Call& call, std::initializer_list<Array> inputs,
                           std::initializer_list<Array> outputs) {
  const auto require = [&](const Array& a) { call.require_memory(a.name, a.memory, a.count, a.alignment); };
  const auto apart = [&](const Array& a, const Array& b) {
    call.require_apart(a.name, a.memory, a.bytes, b.name, b.memory, b.bytes);
  };
  for (const Array& input : inputs) require(input);
  for (const Array& output : outputs) {
    require(output);
    for (const Array& input : inputs) apart(output, input);
    for (const Array* earlier = outputs.begin(); earlier != &output; ++earlier) apart(output, *earlier);
  }
}

template <class T, class Keep>
void compact(const char* name, const T* items, T* out, std::int64_t* out_count, std::int64_t count, Keep keep,
             const On& on) {
  constexpr bool kFlagged = std::is_same_v<Keep, ByFlags>;
  Call call(name, on);
  require_items(call, "count", count);
  const Array written{"out", out, count > 0 ? 1 : 0};
  const Array counted{"out_count", out_count, 1};
  require_arrays(call, {{"items", items, count}}, {counted});
  if (out != items) require_arrays(call, {{"items", items, count}}, {written});
  Array flags{"flags", items, 0};
  if constexpr (kFlagged) flags = {"flags", keep.flags, count};
  require_arrays(call, {flags}, {written, counted});
  launch_tiles<CompactShared<T, kFlagged>>(call, name, compact_kernel<T, Keep>,
                                           CompactParams<T, Keep>{items, out, out_count, count, keep, {}});
}

template <class Key, class Value, class Combine>
void total_runs(const Runs<Key, Value>& runs, Combine combine, const On& on) {
  constexpr bool kCounts = std::is_same_v<Combine, CountItems>;
  const char* name = kCounts ? "run_length_encode" : "reduce_by_key";
  Call call(name, on);
  require_items(call, "count", runs.count);
  const int written = runs.count > 0 ? 1 : 0;
  require_arrays(call, {{"keys", runs.keys, runs.count}, {"values", runs.values, kCounts ? 0 : runs.count}},
                 {{"run_keys", runs.run_keys, written},
                  {kCounts ? "lengths" : "totals", runs.totals, written},
                  {"run_count", runs.run_count, 1}});
  launch_tiles<RunShared<Key, Value, kCounts>>(call, name, runs_kernel<Key, Value, Combine>,
                                               RunParams<Key, Value, Combine>{runs, combine, {}});
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and keywords.
#define UNSPOOL_SELECT_INSTANCES(PREFIX, WORD)                                                           \
  PREFIX void compact(const char*, const WORD*, WORD*, std::int64_t*, std::int64_t, ByFlags, const On&); \
  PREFIX void total_runs(const Runs<WORD, std::int64_t>&, CountItems, const On&)

#define UNSPOOL_SUM_BY_KEY_INSTANCES(PREFIX, KEY)                          \
  PREFIX void total_runs(const Runs<KEY, std::uint32_t>&, Sum, const On&); \
  PREFIX void total_runs(const Runs<KEY, std::uint64_t>&, Sum, const On&); \
  PREFIX void total_runs(const Runs<KEY, float>&, Sum, const On&);         \
  PREFIX void total_runs(const Runs<KEY, double>&, Sum, const On&)
// NOLINTEND(bugprone-macro-parentheses)

UNSPOOL_SELECT_INSTANCES(extern template, std::uint8_t);
UNSPOOL_SELECT_INSTANCES(extern template, std::uint16_t);
UNSPOOL_SELECT_INSTANCES(extern template, std::uint32_t);
UNSPOOL_SELECT_INSTANCES(extern template, std::uint64_t);
UNSPOOL_SUM_BY_KEY_INSTANCES(extern template, std::uint32_t);
UNSPOOL_SUM_BY_KEY_INSTANCES(extern template, std::uint64_t);

}  // namespace unspool::gpu::scanning

namespace unspool::gpu {

/// Copies the items for which keep(item) is true, which it asks once for each. `out` is as for select_flagged().
template <class T, class Keep>
void select_if(const T* items, T* out, std::int64_t* out_count, std::int64_t count, Keep keep, On on = {}) {
  scanning::compact("select_if", items, out, out_count, count, keep, on);
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
