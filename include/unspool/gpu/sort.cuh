#pragma once

// Stable merge sort for any comparator, beside the radix sort of sort.h.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/device/merge_sort.cuh"
#include "unspool/gpu/device/sort_checks.h"
#include "unspool/gpu/runtime/overlap.h"
#include "unspool/gpu/sort.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu {
namespace merge {

/// kFirst is the size of sort_tiles' tiles, and kKind that of the merges'.
template <Size kFirst, Size kKind, class Key, class Value, class Less>
void run_rounds(Call& call, Params<Key, Value, Less> p) {
  using First = Tile<Key, Value, kFirst>;
  using Own = Tile<Key, Value, kKind>;
  constexpr std::int64_t kFirstTiles = First::kSize / Own::kSize;
  p.tiles = (p.count + Own::kSize - 1) / Own::kSize;
  int rounds = 0;
  while (kFirstTiles << rounds < p.tiles) ++rounds;
  // Rounds alternate between two buffers, in such a way that the last round writes buffer 0, the output.
  Key* keys[2] = {p.sorted_keys};
  Value* values[2] = {p.sorted_values};
  const bool runs = call.take_scratch([&](Carver& carver) {
    if (rounds == 0) return;
    // As many as plain tiles have, so that enough scratch for one count is enough for a smaller one.
    p.splits = carver.take<std::int64_t>((p.count - 1) / Tile<Key, Value>::kSize + 1);
    keys[1] = carver.take<Key>(p.count);
    if (Own::kPairs) values[1] = carver.take<Value>(p.count);
  });
  if (!runs) return;

  const LaunchShape first{static_cast<unsigned>((p.tiles + kFirstTiles - 1) / kFirstTiles), First::kThreads,
                          sizeof(First)};
  const LaunchShape tiles{static_cast<unsigned>(p.tiles), Own::kThreads, sizeof(Own)};
  const LaunchShape splits{static_cast<unsigned>((p.tiles + kSplitThreads - 1) / kSplitThreads), kSplitThreads};
  Queue merges = call.queue();
  merges.overlap =
      can_overlap(split_merges<Key, Value, Less, kKind>) && can_overlap(merge_tiles<Key, Value, Less, kKind>);
  for (int round = 0; round <= rounds; ++round) {
    p.sorted_keys = keys[(rounds - round) % 2];
    p.sorted_values = values[(rounds - round) % 2];
    if (round == 0) {
      launch("sort_tiles", sort_tiles<Key, Value, Less, kFirst>, first, call.queue(), p);
    } else {
      p.run_tiles = kFirstTiles << (round - 1);
      launch("split_merges", split_merges<Key, Value, Less, kKind>, splits, merges, p);
      launch("merge_tiles", merge_tiles<Key, Value, Less, kKind>, tiles, merges, p);
    }
    p.keys = p.sorted_keys;
    p.values = p.sorted_values;
  }
}

template <class Key, class Value, class Less>
void run(const char* name, const Params<Key, Value, Less>& p, const On& on) {
  static_assert(std::is_trivially_copyable_v<Key> && std::is_default_constructible_v<Key>,
                "keys are moved as bytes, and held in arrays");
  const ValueType value_type = Tile<Key, Value>::kPairs ? value_type_of<Value>() : ValueType{};
  Call call(name, on);
  require_sort_arrays(call, {{sizeof(Key)}, p.keys, p.sorted_keys, value_type, p.values, p.sorted_values}, alignof(Key),
                      p.count);
  if (p.count == 0) return;
  if constexpr (sizeof(Key) <= 4) {
    using First = Tile<Key, Value, Size::kTwiceLarge>;
    const DeviceLimits& limits = call.queue().limits;
    const bool fills = p.count >= std::int64_t{4} * limits.multiprocessors * First::kSize;
    if (fills && limits.shared_bytes >= static_cast<int>(sizeof(First)))
      return run_rounds<Size::kTwiceLarge, Size::kLarge>(call, p);
  }
  run_rounds<Size::kPlain, Size::kPlain>(call, p);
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
