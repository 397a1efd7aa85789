#pragma once

#include <algorithm>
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
  prefetch_later<Shared::kItems>(p.board, p.items, tile, p.count);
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
          class Shape = Tiling<std::max<int>(sizeof(Key) + (kCounts ? 2 : sizeof(Value)), 3)>>
struct RunShared : Shape {
  Room<Key, Shape::kItems> keys;
  Room<Value, kCounts ? 0 : Shape::kItems> values;
  Meeting<Stretch<Value, std::int64_t>> meeting;
};

/// The place of set bit number `rank`, counted from 0 and from the lowest.
template <class Mask>
__device__ __forceinline__ int place_of_bit(Mask mask, int rank) {
  int place = 0;
#pragma unroll
  for (int width = 4 * sizeof(Mask); width > 0; width /= 2) {
    const int below = __popc(static_cast<std::uint32_t>(mask >> place) & ~0U >> (32 - width));
    place += rank >= below ? width : 0;
    rank -= rank >= below ? below : 0;
  }
  return place;
}

/// Finds head number `rank` of a warp's, as a place among its items. Each lane gives a bit for each of its kItems, and
/// the number of heads in lower lanes.
template <int kItems, class Mask>
__device__ __forceinline__ int place_of_head(Mask begins, int heads_below, int rank) {
  int lane = 0;
#pragma unroll
  for (int step = kWarpSize / 2; step > 0; step /= 2)
    lane += value_of_lane(heads_below, lane + step) <= rank ? step : 0;
  return lane * kItems + place_of_bit(value_of_lane(begins, lane), rank - value_of_lane(heads_below, lane));
}

/// Reduce-by-key and run-length encoding: writes the key and the total, or the length, of each run of equal keys. A
/// block loads one tile into shared memory, and each thread finds the heads of runs among its own consecutive items. A
/// segmented scan, with block barriers and a decoupled look-back, gives it the number of earlier runs and the total of
/// the run that is still open. Each warp then deals its heads to its lanes, so that its writes coalesce: a head writes
/// its own key, and the total of the run before it. The input is read once, so memory bandwidth is the limit.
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
  prefetch_later<Shared::kItems>(p.board, p.keys, tile, p.count);
  if constexpr (!kCounts) prefetch_later<Shared::kItems>(p.board, p.values, tile, p.count);
  const Key before_tile = p.keys[tile.index == 0 ? 0 : tile.start - 1];
  await_loads();

  const int owned = tile.share(thread_index() * Shared::kThreadItems, Shared::kThreadItems);
  const int first = owned > 0 ? thread_index() * Shared::kThreadItems : 0;
  // A head's value makes way for the total of the run before it, as far as this thread has seen that run.
  Key previous = first == 0 ? before_tile : keys[first - 1];
  Mask begins = 0;
  Value total = [&]() -> Value {
    if constexpr (kCounts) {
      return 1;
    } else {
      return values[first];
    }
  }();
  const auto take = [&](int i) {
    const Key key = keys[first + i];
    const bool head = !(previous == key) || (i == 0 && is_first_thread(tile));
    begins |= Mask{head} << i;
    previous = key;
    if (i == 0) return;
    if constexpr (kCounts) {
      total = head ? 1 : total + 1;
    } else {
      const Value item = values[first + i];
      if (head) values[first + i] = total;
      total = head ? item : p.combine(total, item);
    }
  };
  // Not `owned == kThreadItems`: for capability 9.0, CUDA 13.0 folds that into the clamp, and gets it wrong.
  if ((thread_index() + 1) * Shared::kThreadItems <= tile.size) {
#pragma unroll
    for (int i = 0; i < Shared::kThreadItems; ++i) take(i);
  } else {
#pragma unroll 1
    for (int i = 0; i < owned; ++i) take(i);
  }
  const int heads = sizeof(Mask) == 4 ? __popc(static_cast<std::uint32_t>(begins)) : __popcll(begins);

  Stretch<Value, std::int64_t> before = before_thread(Stretch<Value, std::int64_t>{total, heads},
                                                      JoinStretches<Combine>{p.combine}, p.board, tile, shared.meeting);
  if (is_first_thread(tile)) before.heads = 0;
  if (tile.last && owned > 0 && first + owned == tile.size) {
    *p.run_count = before.heads + heads;
    p.totals[before.heads + heads - 1] = heads > 0 ? total : p.combine(before.total, total);
  }
  if constexpr (!kCounts) {
    if (heads > 0) {
      const int i = place_of_bit(begins, 0);
      values[first + i] = i == 0 ? before.total : p.combine(before.total, values[first + i]);
    }
  }
  ptx::sync_warp();

  const auto before_warp = value_of_lane(before, 0);
  const auto heads_below = static_cast<int>(before.heads - before_warp.heads);
  const int warp_heads = value_of_lane(heads_below + heads, kWarpSize - 1);
  const int warp_first = warp_index() * Shared::kWarpItems;
  [[maybe_unused]] int last_place = 0;
  const auto deal = [&](int dealt, auto at_once) {
    constexpr int kAtOnce = decltype(at_once)::value;
    int places[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      places[i] = place_of_head<Shared::kThreadItems>(begins, heads_below,
                                                      min(dealt + i * kWarpSize + lane_index(), warp_heads - 1));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int rank = dealt + i * kWarpSize + lane_index();
      const std::int64_t run = before_warp.heads + rank;
      if (rank < warp_heads) p.run_keys[run] = keys[warp_first + places[i]];
      if constexpr (kCounts) {
        const int below = value_below(places[i]);
        const int length = places[i] - (lane_index() == 0 ? last_place : below);
        if (rank < warp_heads && run > 0) p.totals[run - 1] = length + (rank == 0 ? before_warp.total : 0);
        last_place = value_of_lane(places[i], kWarpSize - 1);
      } else if (rank < warp_heads && run > 0) {
        p.totals[run - 1] = values[warp_first + places[i]];
      }
    }
  };
  if (warp_heads == 0) return;
  if (warp_heads <= kWarpSize) return deal(0, std::integral_constant<int, 1>{});
    // Several searches at once hide the latency of their shuffles.
#pragma unroll 1
  for (int dealt = 0; dealt < warp_heads; dealt += 3 * kWarpSize) deal(dealt, std::integral_constant<int, 3>{});
}

}  // namespace unspool::gpu::scanning

#pragma GCC visibility pop
