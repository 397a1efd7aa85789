#pragma once

#include <cstdint>

#include "unspool/gpu/device/radix_key.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::radix {

/// Small tiles spread few keys over more of the card. Larger ones write longer runs, and so fewer partial sectors.
enum class Tiles : std::uint8_t { kSmall, kMedium, kLarge };

inline constexpr int kLargeTileCapability = 90;

inline bool has_large_tiles(const DeviceLimits& limits) {
  return limits.code_capability >= kLargeTileCapability && limits.shared_bytes >= 200 << 10;
}

struct TileShape {
  int threads;
  int items;
  /// How many blocks should fit on a multiprocessor.
  int blocks;
  /// How many earlier tiles the look-back reads at a time.
  int window;

  constexpr int size() const { return threads * items; }
};

constexpr TileShape tile_shape(Tiles tiles, std::size_t key_bytes, std::size_t value_bytes) {
  const int width = key_bytes == 8 || value_bytes == 8 ? 2 : 1;
  if (tiles == Tiles::kSmall) return {512, 6, 2, 8};
  if (tiles == Tiles::kMedium || key_bytes < 4) return {256, 32 / width, value_bytes == 0 ? 3 : 2, 8};
  return value_bytes == 0 ? TileShape{512, 32 / width, 2, 8} : TileShape{1024, 24 / width, 1, 4};
}

/// A radix sort of one key or more, whose arguments are checked.
struct Job {
  SortArrays arrays;
  std::int64_t count = 0;
  Order order = Order::kAscending;
  BitRange bits;
  /// Values other than scalars of 4 or 8 bytes take small tiles in any case.
  Tiles tiles = Tiles::kSmall;
  /// Scratch is set aside for this many tiles even where there are fewer.
  std::int64_t least_tiles = 0;
  /// About the most keys in one launch. The look-back counts them in 30 bits, and its scratch grows with them.
  std::int64_t portion = 1 << 28;
};

void run(Call& call, const Job& job);

}  // namespace unspool::gpu::radix

#pragma GCC visibility pop
