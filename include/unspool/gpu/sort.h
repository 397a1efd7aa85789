#pragma once

// Stable radix sort, for plain C++. sort.cuh adds a merge sort for any comparator.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "unspool/gpu/call.h"
#include "unspool/gpu/half.h"

namespace unspool::gpu {

enum class Order : std::uint8_t { kAscending, kDescending };

/// Equal keys keep their order in both directions. +0 equals -0. A NaN lies beyond the infinity of its own sign, the
/// further the larger its bits.
struct SortOptions {
  static constexpr int kKeyWidth = -1;

  Order order = Order::kAscending;
  /// Only the bits from begin_bit up to, but without, end_bit are compared. They are the bits of an unsigned number
  /// that rises with the key: a signed integer plus half its range, or half the range plus or minus a float's bits
  /// without the sign.
  int begin_bit = 0;
  int end_bit = kKeyWidth;
};

enum class KeyKind : std::uint8_t { kUnsigned, kSigned, kFloat };

/// A key's type at run time, so that all keys of one width share their kernels.
struct KeyType {
  int bytes = 0;
  KeyKind kind = KeyKind::kUnsigned;
};

/// Keys are integers of 8 to 64 bits, F16, BF16, float and double.
template <class Key>
constexpr KeyType key_type_of() {
  constexpr bool kFloat = std::is_floating_point_v<Key> || std::is_same_v<Key, F16> || std::is_same_v<Key, BF16>;
  static_assert((kFloat || std::is_integral_v<Key>)&&sizeof(Key) <= 8, "a key is an integer or a float");
  if (kFloat) return {sizeof(Key), KeyKind::kFloat};
  return {sizeof(Key), std::is_signed_v<Key> ? KeyKind::kSigned : KeyKind::kUnsigned};
}

/// A value's type at run time. No bytes means no values.
struct ValueType {
  std::size_t bytes = 0;
  std::size_t alignment = 1;
};

template <class Value>
constexpr ValueType value_type_of() {
  static_assert(std::is_trivially_copyable_v<Value>, "values are moved as bytes");
  return {sizeof(Value), alignof(Value)};
}

/// The arrays of a sort whose types are known only at run time.
struct SortArrays {
  KeyType key_type;
  const void* keys = nullptr;
  void* sorted_keys = nullptr;
  ValueType value_type;
  const void* values = nullptr;
  void* sorted_values = nullptr;
};

/// Leaves the inputs as they are. An output overlaps no other array.
void radix_sort(const SortArrays& arrays, std::int64_t count, const SortOptions& options = {}, On on = {});

template <class Key>
void sort_keys(const Key* keys, Key* sorted_keys, std::int64_t count, const SortOptions& options = {}, On on = {}) {
  radix_sort({key_type_of<Key>(), keys, sorted_keys, {}, nullptr, nullptr}, count, options, on);
}

template <class Key, class Value>
void sort_pairs(const Key* keys, Key* sorted_keys, const Value* values, Value* sorted_values, std::int64_t count,
                const SortOptions& options = {}, On on = {}) {
  radix_sort({key_type_of<Key>(), keys, sorted_keys, value_type_of<Value>(), values, sorted_values}, count, options,
             on);
}

}  // namespace unspool::gpu
