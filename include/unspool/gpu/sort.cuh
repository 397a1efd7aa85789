#pragma once

// Stable merge sort for any comparator, beside the radix sort of sort.h.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/device/merge_sort.cuh"
#include "unspool/gpu/device/sort_checks.h"
#include "unspool/gpu/sort.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu {
namespace merge {

/// Whether the kernel supports programmatic dependent launch. This asks the kernel itself, since the user may have
/// compiled it for other architectures than the library.
template <class Params>
bool can_overlap(void (*kernel)(Params)) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(kernel)), "load the merge sort's kernels");
  return attributes.ptxVersion >= 90;
}

template <class Key, class Value, class Less>
void run(const char* name, Params<Key, Value, Less> p, const On& on) {
  static_assert(std::is_trivially_copyable_v<Key> && std::is_default_constructible_v<Key>,
                "keys are moved as bytes, and held in arrays");
  using Own = Tile<Key, Value>;
  const ValueType value_type = Own::kPairs ? value_type_of<Value>() : ValueType{};
  Call call(name, on);
  require_sort_arrays(call, {{sizeof(Key)}, p.keys, p.sorted_keys, value_type, p.values, p.sorted_values}, alignof(Key),
                      p.count);
  if (p.count == 0) return;

  p.tiles = (p.count + Own::kSize - 1) / Own::kSize;
  int rounds = 0;
  while (std::int64_t{1} << rounds < p.tiles) ++rounds;
  // Rounds alternate between two buffers, in such a way that the last round writes buffer 0, the output.
  Key* keys[2] = {p.sorted_keys};
  Value* values[2] = {p.sorted_values};
  const bool runs = call.take_scratch([&](Carver& carver) {
    if (rounds == 0) return;
    p.splits = carver.take<std::int64_t>(p.tiles);
    keys[1] = carver.take<Key>(p.count);
    if (Own::kPairs) values[1] = carver.take<Value>(p.count);
  });
  if (!runs) return;

  const LaunchShape tiles{static_cast<unsigned>(p.tiles), Own::kThreads, sizeof(Own)};
  const LaunchShape splits{static_cast<unsigned>((p.tiles + kSplitThreads - 1) / kSplitThreads), kSplitThreads};
  Queue merges = call.queue();
  merges.overlap = can_overlap(split_merges<Key, Value, Less>) && can_overlap(merge_tiles<Key, Value, Less>);
  for (int round = 0; round <= rounds; ++round) {
    p.sorted_keys = keys[(rounds - round) % 2];
    p.sorted_values = values[(rounds - round) % 2];
    if (round == 0) {
      launch("sort_tiles", sort_tiles<Key, Value, Less>, tiles, call.queue(), p);
    } else {
      p.run_tiles = std::int64_t{1} << (round - 1);
      launch("split_merges", split_merges<Key, Value, Less>, splits, merges, p);
      launch("merge_tiles", merge_tiles<Key, Value, Less>, tiles, merges, p);
    }
    p.keys = p.sorted_keys;
    p.values = p.sorted_values;
  }
}

}  // namespace merge

/// less(a, b) is a strict weak order that the device can call. Leaves the input as it is; the output does not overlap
/// it.
template <class Key, class Less>
void merge_sort_keys(const Key* keys, Key* sorted_keys, std::int64_t count, Less less, On on = {}) {
  merge::run<Key, merge::NoValue, Less>("merge_sort_keys",
                                        {keys, sorted_keys, nullptr, nullptr, count, 0, 0, nullptr, less}, on);
}

template <class Key, class Value, class Less>
void merge_sort_pairs(const Key* keys, Key* sorted_keys, const Value* values, Value* sorted_values, std::int64_t count,
                      Less less, On on = {}) {
  merge::run<Key, Value, Less>("merge_sort_pairs",
                               {keys, sorted_keys, values, sorted_values, count, 0, 0, nullptr, less}, on);
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
