#pragma once

// Kernels move keys as plain unsigned Bits, which they never change, and learn the order from a RadixKey.

#include <cstdint>
#include <string>

#include "unspool/gpu/runtime/call.h"
#include "unspool/gpu/sort.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu {

template <class Bits>
struct RadixKey {
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  static constexpr Bits kAll = static_cast<Bits>(~Bits{0});

  /// A key whose bits are above this is a negative float. For integers no key is.
  Bits last_positive;
  Bits flip;

  static RadixKey of(KeyKind kind, Order order) {
    const Bits sign = kind == KeyKind::kUnsigned ? 0 : kSign;
    return {kind == KeyKind::kFloat ? static_cast<Bits>(kSign - 1) : kAll,
            order == Order::kDescending ? static_cast<Bits>(~sign) : sign};
  }

  /// Maps a key to an unsigned number that rises in the order of the sort. +0 and -0 map to the same number, so the
  /// mapping cannot be undone.
  __host__ __device__ __forceinline__ Bits ordered(Bits key) const {
    return static_cast<Bits>((key > last_positive ? static_cast<Bits>(kSign - key) : key) ^ flip);
  }
};

struct BitRange {
  int begin = 0;
  int end = 0;
};

/// The bits that the options name in a key of this type, or the call's refusal.
inline BitRange require_bit_range(const Call& call, const SortOptions& options, KeyType type) {
  const int width = 8 * type.bytes;
  const int end = options.end_bit == SortOptions::kKeyWidth ? width : options.end_bit;
  if (end < 0 || end > width) {
    call.refuse("end_bit", "must be from 0 to " + std::to_string(width) + ", not " + std::to_string(end));
  }
  if (options.begin_bit < 0 || options.begin_bit > end) {
    call.refuse("begin_bit", "must be from 0 to " + std::to_string(end) + ", not " + std::to_string(options.begin_bit));
  }
  return {options.begin_bit, end};
}

/// Calls visit(Bits{}) with the unsigned type of 1, 2, 4 or 8 bytes.
template <class Visit>
void with_bits(std::size_t bytes, Visit visit) {
  if (bytes == 1) return visit(std::uint8_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  if (bytes == 4) return visit(std::uint32_t{});
  return visit(std::uint64_t{});
}

}  // namespace unspool::gpu

#pragma GCC visibility pop
