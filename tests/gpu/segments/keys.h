#pragma once

// Keys of any type as 64-bit patterns, and their order worked out from their meaning.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "unspool/gpu/sort.h"

namespace unspool::test {

using Keys = std::vector<std::uint64_t>;

enum class Data : std::uint8_t { kRandom, kFew, kSkewed, kConstant, kRising, kFalling, kExtremes };
inline constexpr Data kAllData[] = {Data::kRandom, Data::kFew,     Data::kSkewed,  Data::kConstant,
                                    Data::kRising, Data::kFalling, Data::kExtremes};

inline constexpr gpu::KeyType kU32 = gpu::key_type_of<std::uint32_t>();
inline constexpr gpu::KeyType kF32 = gpu::key_type_of<float>();
inline constexpr gpu::KeyType kAllTypes[] = {gpu::key_type_of<std::uint8_t>(),
                                             gpu::key_type_of<std::int8_t>(),
                                             gpu::key_type_of<std::uint16_t>(),
                                             gpu::key_type_of<std::int16_t>(),
                                             gpu::key_type_of<gpu::F16>(),
                                             gpu::key_type_of<gpu::BF16>(),
                                             kU32,
                                             gpu::key_type_of<std::int32_t>(),
                                             kF32,
                                             gpu::key_type_of<std::uint64_t>(),
                                             gpu::key_type_of<std::int64_t>(),
                                             gpu::key_type_of<double>()};

inline Keys make_keys(std::size_t count, gpu::KeyType type, Data data, std::mt19937_64& random) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * type.bytes - 1);
  const std::uint64_t all = 2 * sign - 1;
  // As floats: both zeros, the smallest numbers, and NaNs of both signs.
  const std::uint64_t extremes[] = {0, 1, sign - 1, sign, sign + 1, all};
  Keys keys(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t draw = random();
    const std::uint64_t by_data[] = {
        draw, draw % 5 * 0x3101010131013131, (draw & all) >> draw % 61, all, i, ~i, extremes[draw % 6]};
    keys[i] = by_data[static_cast<int>(data)] & all;
  }
  return keys;
}

/// The key's distance from the middle of its type's range. For floats, that is its sign and magnitude.
inline std::int64_t from_middle(std::uint64_t key, gpu::KeyType type) {
  const std::uint64_t sign = std::uint64_t{1} << (8 * type.bytes - 1);
  if (type.kind == gpu::KeyKind::kUnsigned) return static_cast<std::int64_t>(key - sign);
  if (key < sign) return static_cast<std::int64_t>(key);
  return type.kind == gpu::KeyKind::kSigned ? static_cast<std::int64_t>(key - 2 * sign)
                                            : -static_cast<std::int64_t>(key - sign);
}

/// The places from `begin` to `end`, in the order of a stable sort.
inline std::vector<std::size_t> stable_order(const Keys& keys, std::size_t begin, std::size_t end, gpu::KeyType type,
                                             const gpu::SortOptions& options) {
  const int end_bit = options.end_bit < 0 ? 8 * type.bytes : options.end_bit;
  Keys compared(end - begin);
  for (std::size_t i = begin; i < end && options.begin_bit < end_bit; ++i) {
    const std::uint64_t rising = from_middle(keys[i], type) + (std::uint64_t{1} << (8 * type.bytes - 1));
    compared[i - begin] = rising << (64 - end_bit) >> (64 - end_bit + options.begin_bit);
  }
  std::vector<std::size_t> order(end - begin);
  std::iota(order.begin(), order.end(), begin);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t left, std::size_t right) {
    if (options.order == gpu::Order::kDescending) std::swap(left, right);
    return compared[left - begin] < compared[right - begin];
  });
  return order;
}

/// The image of an array of items of any size, between guard bands.
struct Image {
  static constexpr std::size_t kGuard = 256;

  Image(std::size_t count, std::size_t each) : item_bytes(each), bytes(count * each + 2 * kGuard, '\x5a') {}
  Image(const Keys& items, std::size_t each) : Image(items.size(), each) {
    for (std::size_t i = 0; i < items.size(); ++i) set(i, items[i]);
  }

  /// Items wider than 8 bytes repeat the pattern.
  void set(std::size_t i, std::uint64_t pattern) {
    for (std::size_t at = 0; at < item_bytes; at += 8) {
      std::memcpy(&bytes[kGuard + i * item_bytes + at], &pattern, std::min<std::size_t>(8, item_bytes - at));
    }
  }

  std::size_t item_bytes;
  std::vector<char> bytes;
};

}  // namespace unspool::test
