#pragma once

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/device/scan_tile.cuh"
#include "unspool/gpu/select.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

template <class T, class Keep>
struct CompactParams {
  const T* items;
  T* out;
  std::int64_t* out_count;
  std::int64_t count;
  Keep keep;
  Board<std::int64_t> board;
};

template <class T, bool kFlagged, class Shape = Tiling<sizeof(T) + (kFlagged ? 1 : 0)>>
struct CompactShared : Shape {
  Room<T, Shape::kItems> room;
  Room<std::uint8_t, kFlagged ? Shape::kItems : 0> flags;
  Meeting<std::int64_t> meeting;
};

/// Stream compaction: copies the items that a flag or a predicate keeps, in order, and counts them. A block loads one
/// tile into shared memory, and each warp closes the gaps in its own part, 32 items to a ballot. A scan of the warps'
/// counts, between block barriers, and a decoupled look-back over the earlier tiles tell each warp where to write.
/// Every earlier tile has been loaded by then, so the output may be the input. Memory bandwidth is the limit.
template <class T, class Keep>
__global__ void __launch_bounds__(kThreads) compact_kernel(const CompactParams<T, Keep> p) {
  constexpr bool kFlagged = std::is_same_v<Keep, ByFlags>;
  using Shared = CompactShared<T, kFlagged>;
  auto& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const Tile tile = take_tile<Shared::kItems>(p.board, p.count, shared.meeting);
  const int first = warp_index() * Shared::kWarpItems;
  const int owned = tile.share(first, Shared::kWarpItems);
  T* own = shared.room.load(p.items, tile) + first;
  [[maybe_unused]] const std::uint8_t* flags = nullptr;
  if constexpr (kFlagged) flags = shared.flags.load(p.keep.flags, tile) + first;
  await_loads();

  const std::uint32_t lower_lanes = (1U << lane_index()) - 1;
  int kept = 0;
#pragma unroll 4
  for (int row = 0; row < owned; row += kWarpSize) {
    const int at = min(row + lane_index(), owned - 1);
    const T item = own[at];
    bool keeps = row + lane_index() < owned;
    if constexpr (kFlagged) {
      keeps = keeps && flags[at] != 0;
    } else {
      keeps = keeps && p.keep(item);
    }
    const std::uint32_t keepers = ptx::ballot(keeps);
    ptx::sync_warp();
    if (keeps) own[kept + __popc(keepers & lower_lanes)] = item;
    kept += __popc(keepers);
  }

  std::int64_t before = before_warp(std::int64_t{kept}, Sum{}, p.board, tile, shared.meeting);
  if (tile.index == 0 && warp_index() == 0) before = 0;
#pragma unroll 4
  for (int i = lane_index(); i < kept; i += kWarpSize) p.out[before + i] = own[i];
  if (tile.last && thread_index() == kThreads - 1) *p.out_count = before + kept;
}

template <class Key, class Value, class Combine>
struct RunParams : Runs<Key, Value> {
  Combine combine;
  Board<Stretch<Value, std::int64_t>> board;
};

template <class Key, class Value, bool kCounts,
          class Shape = Tiling<sizeof(Key) + (kCounts ? 0 : sizeof(Value)) + sizeof(std::uint16_t)>>
struct RunShared : Shape {
  Room<Key, Shape::kItems> keys;
  Room<Value, kCounts ? 0 : Shape::kItems> values;
  /// For each warp, the places in the tile where its runs begin.
  std::uint16_t heads[kWarps][Shape::kWarpItems];
  Meeting<Stretch<Value, std::int64_t>> meeting;
};

/// Reduce-by-key and run-length encoding: writes the key and the total, or the length, of each run of equal keys. A
/// block loads one tile into shared memory, and each thread finds the heads of runs among its own consecutive items. A
/// segmented scan, with block barriers and a decoupled look-back, gives it the number of earlier runs and the total of
/// the run that is still open. Each warp then lists its heads, so that its writes coalesce: a head writes its own key,
/// and the total of the run before it. The input is read once, so memory bandwidth is the limit.
template <class Key, class Value, class Combine>
__global__ void __launch_bounds__(kThreads) runs_kernel(const RunParams<Key, Value, Combine> p) {
  constexpr bool kCounts = std::is_same_v<Combine, CountItems>;
  using Shared = RunShared<Key, Value, kCounts>;
  static_assert(Shared::kThreadItems <= 64);
  using Mask = std::conditional_t<Shared::kThreadItems <= 32, std::uint32_t, std::uint64_t>;
  auto& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const Tile tile = take_tile<Shared::kItems>(p.board, p.count, shared.meeting);
  if (tile.size == 0) {
    if (thread_index() == 0) *p.run_count = 0;
    return;
  }
  const Key* keys = shared.keys.load(p.keys, tile);
  [[maybe_unused]] Value* values = nullptr;
  if constexpr (!kCounts) values = shared.values.load(p.values, tile);
  const Key before_tile = p.keys[tile.index == 0 ? 0 : tile.start - 1];
  await_loads();

  const int owned = tile.share(thread_index() * Shared::kThreadItems, Shared::kThreadItems);
  const int first = owned > 0 ? thread_index() * Shared::kThreadItems : 0;
  const auto value = [&](int i) -> Value {
    if constexpr (kCounts) {
      return 1;
    } else {
      return values[first + i];
    }
  };
  Key previous = first == 0 ? before_tile : keys[first - 1];
  Mask begins = is_first_thread(tile) ? 1 : 0;
  int heads = 0;
  Value total = value(0);
#pragma unroll 4
  for (int i = 0; i < owned; ++i) {
    const Key key = keys[first + i];
    const bool head = !(previous == key) || (i == 0 && begins != 0);
    begins |= Mask{head} << i;
    heads += head ? 1 : 0;
    total = head || i == 0 ? value(i) : p.combine(total, value(i));
    previous = key;
  }

  Stretch<Value, std::int64_t> before =
      before_thread({total, heads}, JoinStretches<Combine>{p.combine}, p.board, tile, shared.meeting);
  if (is_first_thread(tile)) before.heads = 0;
  if (tile.last && owned > 0 && first + owned == tile.size) {
    *p.run_count = before.heads + heads;
    p.totals[before.heads + heads - 1] = heads > 0 ? total : p.combine(before.total, total);
  }

  const auto before_warp = value_of_lane(before, 0);
  std::uint16_t* places = shared.heads[warp_index()];
  int listed = static_cast<int>(before.heads - before_warp.heads);
  [[maybe_unused]] Value running = before.total;
#pragma unroll 4
  for (int i = 0; i < (heads > 0 ? owned : 0); ++i) {
    const bool head = (begins >> i & 1) != 0;
    if (head) places[listed++] = static_cast<std::uint16_t>(first + i);
    if constexpr (!kCounts) {
      const Value item = value(i);
      if (head) values[first + i] = running;
      running = head ? item : p.combine(running, item);
    }
  }
  listed = value_of_lane(listed, kWarpSize - 1);
  ptx::sync_warp();

  for (int i = lane_index(); i < listed; i += kWarpSize) {
    const std::int64_t run = before_warp.heads + i;
    const int place = places[i];
    p.run_keys[run] = keys[place];
    if (run == 0) continue;
    if constexpr (kCounts) {
      p.totals[run - 1] =
          i > 0 ? place - places[i - 1] : before_warp.total + (place - warp_index() * Shared::kWarpItems);
    } else {
      p.totals[run - 1] = values[place];
    }
  }
}

}  // namespace unspool::gpu::scanning

#pragma GCC visibility pop
