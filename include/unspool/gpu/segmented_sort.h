#pragma once

// Stable sort of many segments of one array, for any mix of lengths.

#include "unspool/gpu/sort.h"

namespace unspool::gpu {

/// Segment i is the items from offsets[i] up to, but without, offsets[i + 1]. The count + 1 offsets are integers of 32
/// or 64 bits in device memory, which the host never reads. If they fall, or leave the array, the outputs are
/// unspecified, and nothing else is touched.
struct Segments {
  template <class Offset>
  Segments(const Offset* device_offsets, std::int64_t segment_count)
      : offsets(device_offsets), offset_bytes(sizeof(Offset)), count(segment_count) {
    static_assert(std::is_integral_v<Offset> && (sizeof(Offset) == 4 || sizeof(Offset) == 8));
  }

  const void* offsets;
  std::size_t offset_bytes;
  std::int64_t count;
};

/// Sorts each segment of `count` items as radix_sort() would. Outputs outside every segment are not written. An output
/// overlaps no other array.
void segmented_sort(const SortArrays& arrays, std::int64_t count, const Segments& segments,
                    const SortOptions& options = {}, On on = {});

template <class Key>
void segmented_sort_keys(const Key* keys, Key* sorted_keys, std::int64_t count, const Segments& segments,
                         const SortOptions& options = {}, On on = {}) {
  segmented_sort({key_type_of<Key>(), keys, sorted_keys, {}, nullptr, nullptr}, count, segments, options, on);
}

template <class Key, class Value>
void segmented_sort_pairs(const Key* keys, Key* sorted_keys, const Value* values, Value* sorted_values,
                          std::int64_t count, const Segments& segments, const SortOptions& options = {}, On on = {}) {
  segmented_sort({key_type_of<Key>(), keys, sorted_keys, value_type_of<Value>(), values, sorted_values}, count,
                 segments, options, on);
}

}  // namespace unspool::gpu
