#pragma once

// Decoupled look-back with a fixed order: how a tile learns the combination of all tiles before it (its exclusive
// prefix), in one pass and with the same bits on every run.
//
// In plain decoupled look-back the order of the operations depends on which tiles happen to have finished, so a sum of
// floats varies from run to run. Here the order is fixed: 32 tiles make a group, a warp scan combines the tiles of a
// group, and groups are combined from left to right. A tile may resume that fold from any earlier group that has
// published its running total, since it then makes exactly the steps that it would have made from the start.

#include <cstdint>
#include <cstring>

#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu::scanning {

inline constexpr int kTilesInGroup = kWarpSize;

enum class Posted : std::uint32_t { kNothing, kOwnTotal, kRunningTotal };

/// A value that one block publishes for others, in global memory that starts as zeros. Each 32 bits of the value share
/// a 64-bit word with a copy of the state. A reader can thus tell a half-written value, and no size needs a memory
/// fence.
template <class T>
class Notice {
 public:
  __device__ __forceinline__ void post(Posted state, const T& value) {
    std::uint32_t parts[kParts] = {};
    memcpy(parts, &value, sizeof(T));
#pragma unroll
    for (int i = 0; i < kParts; ++i) ptx::store_signal(&words_[i], static_cast<std::uint64_t>(state) << 32 | parts[i]);
  }

  /// `value` means nothing after kNothing, which is also the answer while a post is half written.
  __device__ __forceinline__ Posted read(T& value) const {
    std::uint64_t words[kParts];
#pragma unroll
    for (int i = 0; i < kParts; ++i) words[i] = ptx::load_signal(&words_[i]);
    std::uint32_t parts[kParts];
    bool whole = true;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      parts[i] = static_cast<std::uint32_t>(words[i]);
      whole = whole && words[i] >> 32 == words[0] >> 32;
    }
    memcpy(static_cast<void*>(&value), parts, sizeof(T));
    return whole ? static_cast<Posted>(words[0] >> 32) : Posted::kNothing;
  }

 private:
  static constexpr int kParts = (sizeof(T) + 3) / 4;
  std::uint64_t words_[kParts];
};

/// The look-back's state in global memory: the counter that hands out tiles, and a Notice for each tile and each group.
/// All are null where there is only one tile.
template <class T>
struct Board {
  int* tickets = nullptr;
  Notice<T>* tiles = nullptr;
  Notice<T>* groups = nullptr;
  /// How many tiles ahead a block prefetches, unless 0.
  int lead = 0;
};

__device__ __forceinline__ bool ends_group(int tile) { return tile % kTilesInGroup == kTilesInGroup - 1; }

/// One warp calls this, once the tile's `total` is posted. It returns the combination of all earlier tiles, which means
/// nothing in tile 0. Those tiles are running or done.
template <class T, class Combine>
__device__ __forceinline__ T look_back(const Board<T>& board, int tile, const T& total, Combine combine) {
  const int lane = lane_index();
  const int group = tile / kTilesInGroup;
  const int place = tile % kTilesInGroup;

  // Each lane watches one earlier tile of this group.
  T of_tile = total;
  bool waiting = lane < place;
  do {
    if (waiting) waiting = board.tiles[tile - place + lane].read(of_tile) == Posted::kNothing;
  } while (ptx::ballot(waiting) != 0);

  const T within = warp_inclusive_scan(of_tile, combine);
  const T before_in_group = value_of_lane(within, max(place - 1, 0));
  const bool posts = ends_group(tile) && lane == place;
  if (posts) board.groups[group].post(group == 0 ? Posted::kRunningTotal : Posted::kOwnTotal, within);
  if (group == 0) return before_in_group;

  // Then each lane watches one of the 32 groups before this one. All running tiles read these few cache lines, so
  // polling them any earlier would only delay the writes to them.
  const int watched = group - kWarpSize + lane;
  T of_group = total;
  Posted state = Posted::kNothing;
  std::uint32_t running = 0;
  do {
    if (watched >= 0 && (state == Posted::kNothing || running == 0)) state = board.groups[watched].read(of_group);
    running = ptx::ballot(state == Posted::kRunningTotal);
    // Spin until a running total lies nearer than any group that has posted nothing. The two masks share no bit, so the
    // greater one holds the nearest group.
  } while (running <= ptx::ballot(state == Posted::kNothing));
  const int nearest = kWarpSize - 1 - __clz(running);
  T before_group = value_of_lane(of_group, nearest);
#pragma unroll 1
  for (int next = nearest + 1; next < kWarpSize; ++next) {
    before_group = combine(before_group, value_of_lane(of_group, next));
  }
  if (posts) board.groups[group].post(Posted::kRunningTotal, combine(before_group, within));
  return place == 0 ? before_group : combine(before_group, before_in_group);
}

/// Waits for the previous tile's own total. `any` serves only to make a T.
template <class T>
__device__ __forceinline__ T previous_total(const Board<T>& board, int tile, T any) {
  while (ptx::ballot(board.tiles[tile - 1].read(any) == Posted::kNothing) != 0) {
  }
  return any;
}

/// Stands in for the Board where tiles are few: an earlier launch has left their totals here, so no block waits for
/// another, and nothing has to be cleared.
template <class T>
struct KnownTotals {
  static constexpr int kEach = 8;
  static constexpr int kMostTiles = kEach * kWarpSize;

  T* totals;
};

template <class T>
__device__ __forceinline__ void post_total(const Board<T>& board, int tile, const T& total) {
  board.tiles[tile].post(Posted::kOwnTotal, total);
}

template <class T>
__device__ __forceinline__ void post_total(const KnownTotals<T>& /*known*/, int /*tile*/, const T& /*total*/) {}

template <class T>
__device__ __forceinline__ T previous_total(const KnownTotals<T>& known, int tile, const T& /*any*/) {
  return known.totals[tile - 1];
}

template <class T, class Combine>
__device__ __forceinline__ T look_back(const KnownTotals<T>& known, int tile, const T& /*total*/, Combine combine) {
  constexpr int kEach = KnownTotals<T>::kEach;
  [[maybe_unused]] constexpr int kUnrolled = sizeof(T) <= 8 ? kEach : 1;
  const int first = min(lane_index() * kEach, tile - 1);
  T own = known.totals[first];
#pragma unroll kUnrolled
  for (int i = 1; i < kEach; ++i) {
    const T next = known.totals[min(first + i, tile - 1)];
    if (first + i < tile) own = combine(own, next);
  }
  return value_of_lane(warp_inclusive_scan(own, combine), (tile - 1) / kEach);
}

}  // namespace unspool::gpu::scanning
