#pragma once

// The k largest or smallest values of each row, with their columns.

#include "unspool/gpu/sort.h"

namespace unspool::gpu {

struct TopKShape {
  static constexpr std::int64_t kPacked = -1;

  std::int64_t rows = 0;
  /// At most 2^31 - 1.
  std::int64_t columns = 0;
  /// At most `columns`.
  std::int64_t k = 0;
  /// Values from the start of one input row to the next.
  std::int64_t row_stride = kPacked;
};

enum class Top : std::uint8_t { kLargest, kSmallest };

/// The arrays of a selection whose type is known only at run time.
struct TopKArrays {
  KeyType type;
  const void* values = nullptr;
  void* top_values = nullptr;
  std::int32_t* top_indices = nullptr;
};

void top_k(const TopKArrays& arrays, const TopKShape& shape, Top top = Top::kLargest, On on = {});

/// Writes, as packed rows of k, how a stable sort of each row would begin: the best first, and among equals the lower
/// column. The types, and the order of zeros and NaNs, are those of sort.h. An output overlaps no other array.
template <class Value>
void top_k(const Value* values, Value* top_values, std::int32_t* top_indices, const TopKShape& shape,
           Top top = Top::kLargest, On on = {}) {
  top_k({key_type_of<Value>(), values, top_values, top_indices}, shape, top, on);
}

}  // namespace unspool::gpu
