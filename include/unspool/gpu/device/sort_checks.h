#pragma once

#include <cstdint>
#include <string>

#include "unspool/gpu/runtime/call.h"
#include "unspool/gpu/sort.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu {

/// Refuses a wrong count, and arrays that are null or misaligned, or that an output overlaps.
inline void require_sort_arrays(const Call& call, const SortArrays& arrays, std::size_t key_alignment,
                                std::int64_t count) {
  struct Array {
    const char* name;
    const void* start;
    std::size_t item_bytes;
    std::size_t alignment;
  };
  const auto key_bytes = static_cast<std::size_t>(arrays.key_type.bytes);
  const ValueType value = arrays.value_type;
  const Array all[] = {{"keys", arrays.keys, key_bytes, key_alignment},
                       {"values", arrays.values, value.bytes, value.alignment},
                       {"sorted_keys", arrays.sorted_keys, key_bytes, key_alignment},
                       {"sorted_values", arrays.sorted_values, value.bytes, value.alignment}};
  constexpr int kFirstOutput = 2;
  constexpr std::size_t kMostBytes = std::size_t{1} << 42;

  call.require_count("count", count);
  const auto items = static_cast<std::size_t>(count);
  if (items > kMostBytes / (key_bytes + value.bytes)) {
    call.refuse("count", "is " + std::to_string(count) + ", which is more than a GPU can hold");
  }
  for (int i = 0; i < 4; ++i) {
    const Array& array = all[i];
    if (array.item_bytes == 0) continue;
    call.require_memory(array.name, array.start, count, array.alignment);
    for (int other = 0; other < i && i >= kFirstOutput; ++other) {
      call.require_apart(array.name, array.start, items * array.item_bytes, all[other].name, all[other].start,
                         items * all[other].item_bytes);
    }
  }
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
