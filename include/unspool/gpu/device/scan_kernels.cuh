#pragma once

// The kernels of scans and reductions. No operator needs an identity: a thread past the end of the array stands in with
// a real item, which does no harm because no real item comes after it.

#include <cstdint>

#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/device/scan_tile.cuh"
#include "unspool/gpu/ptx/occupancy.h"
#include "unspool/gpu/scan.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

/// Holds the initial value in a union, so that T needs no default constructor.
template <class T>
union Initial {
  char none = 0;
  T value;
};

template <class T, class Combine, class Carry>
struct ScanParams {
  const T* items;
  T* out;
  std::int64_t count;
  Segments segments;
  Result result;
  Initial<T> initial;
  Combine combine;
  Board<Carry> board;

  /// The running total after the item that begins the array or a segment.
  __device__ __forceinline__ T begin_with(const T& item) const {
    return result == Result::kInclusive ? item : combine(initial.value, item);
  }
};

template <class T>
struct ScanShared : Tiling<sizeof(T)> {
  Room<T, Tiling<sizeof(T)>::kItems> room;
  Meeting<T> meeting;
};

/// A thread's consecutive items in shared memory.
template <class T>
struct Share {
  T* own;
  int first;
  int owned;
  T total;
};

template <class T, class Params>
__device__ __forceinline__ Share<T> total_share(const Params& p, const Tile& tile, T* items, int thread_items) {
  const int first = thread_index() * thread_items;
  const int owned = tile.share(first, thread_items);
  T* own = items + (owned > 0 ? first : 0);
  T total = is_first_thread(tile) ? p.begin_with(own[0]) : own[0];
#pragma unroll 6
  for (int i = 1; i < owned; ++i) total = p.combine(total, own[i]);
  return {own, first, owned, total};
}

/// Gives each thread its prefix, with which it goes over its items again, and stores the tile. A reduction skips that
/// visit, and its last tile writes the result.
template <class T, class Params, class Earlier>
__device__ __forceinline__ void finish_tile(const Params& p, const Earlier& earlier, const Tile& tile, T* items,
                                            const Share<T>& share, Meeting<T>& meeting) {
  const auto& [own, first, owned, total] = share;
  const bool reduces = p.result == Result::kTotal;
  const T before = before_thread(total, p.combine, earlier, tile, meeting,
                                 !reduces || tile.last ? Needs::kAllTiles : Needs::kNoTile);
  if (reduces) {
    if (tile.last && first + owned == tile.size && owned > 0) {
      *p.out = is_first_thread(tile) ? total : p.combine(before, total);
    }
    return;
  }

  if (owned > 0) {
    const bool exclusive = p.result == Result::kExclusive;
    T running = is_first_thread(tile) ? p.begin_with(own[0]) : p.combine(before, own[0]);
    own[0] = !exclusive ? running : is_first_thread(tile) ? p.initial.value : before;
#pragma unroll 6
    for (int i = 1; i < owned; ++i) {
      const T next = p.combine(running, own[i]);
      own[i] = exclusive ? running : next;
      running = next;
    }
  }
  __syncthreads();
  store_tile(p.out, tile, items);
}

/// An inclusive scan, an exclusive scan or a reduction of one array, in a single pass. A block loads one tile into
/// shared memory, and each thread totals its own consecutive items. A block-wide scan of those totals and a decoupled
/// look-back over the earlier tiles (scan_look_back.cuh) give each thread its prefix. Warps meet at block barriers, and
/// the first warp spins in the look-back. Each item is read once and written at most once, so memory bandwidth is the
/// limit.
template <class T, class Combine>
__global__ void __launch_bounds__(kThreads) scan_kernel(const ScanParams<T, Combine, T> p) {
  using Shared = ScanShared<T>;
  auto& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const Tile tile = take_tile<Shared::kItems>(p.board, p.count, shared.meeting);
  if (tile.size == 0) {
    if (thread_index() == 0 && p.result == Result::kTotal) *p.out = p.initial.value;
    return;
  }
  T* items = shared.room.load(p.items, tile);
  prefetch_later<Shared::kItems>(p.board, p.items, tile, p.count);
  await_loads();
  finish_tile(p, p.board, tile, items, total_share(p, tile, items, Shared::kThreadItems), shared.meeting);
}

template <class T, class Combine>
struct TwoPassParams : ScanParams<T, Combine, T> {
  KnownTotals<T> known;
  int thread_items;
  int first_tile;
  bool is_first_pass;
};

/// The same for an array of few tiles, where the look-back's round trips would take most of the time. The first launch
/// writes the total of each tile but the last. The second may start beside it: a block loads and totals its tile again,
/// and only then waits. Threads are mapped as in scan_kernel, with fewer items each, and the blocks of a launch do not
/// communicate. The latency of the launches and of the L2 cache is the limit.
template <class T, class Combine>
__global__ void __launch_bounds__(kThreads) two_pass_scan_kernel(const TwoPassParams<T, Combine> p) {
  auto& shared = *reinterpret_cast<ScanShared<T>*>(ptx::shared_memory());
  // The second launch thus starts after the items were written.
  if (p.is_first_pass) ptx::await_predecessor();
  ptx::release_successor();
  const Tile tile = Tile::of(p.first_tile + static_cast<int>(blockIdx.x), p.thread_items * kThreads, p.count);
  T* items = shared.room.load(p.items, tile);
  await_loads();
  const Share<T> share = total_share(p, tile, items, p.thread_items);
  if (p.is_first_pass) {
    const T total = block_reduce(share.total, p.combine, shared.meeting.warps);
    if (thread_index() == 0) p.known.totals[tile.index] = total;
    return;
  }
  ptx::await_predecessor();
  finish_tile(p, p.known, tile, items, share, shared.meeting);
}

template <class T>
struct SegmentedShared : Tiling<sizeof(T) + 1> {
  using Carry = Stretch<T, bool>;
  Room<T, Tiling<sizeof(T) + 1>::kItems> room;
  alignas(kVectorBytes) bool heads[Tiling<sizeof(T) + 1>::kItems];
  Meeting<Carry> meeting;
};

__device__ __forceinline__ std::int64_t offset_at(const Segments& segments, std::int64_t index) {
  if (segments.offset_bytes == 4) return ptx::load_input(static_cast<const std::uint32_t*>(segments.offsets) + index);
  return ptx::load_input(static_cast<const std::int64_t*>(segments.offsets) + index);
}

/// The index of the first offset that is `item` or more. A whole warp calls it, and probes 32 offsets in each step.
__device__ __forceinline__ std::int64_t first_offset_from(const Segments& segments, std::int64_t item) {
  std::int64_t low = 0;
  std::int64_t high = segments.count + 1;
  while (low < high) {
    const std::int64_t step = (high - low + kWarpSize - 1) / kWarpSize;
    const std::int64_t place = low + (lane_index() + 1) * step - 1;
    low += step * __popc(ptx::ballot(place < high && offset_at(segments, place) < item));
    high = min(high, low + step - 1);
  }
  return low;
}

/// Calls visit(index, place in the tile) across the block, for each offset from the tile's start to its end, inclusive.
template <class Visit>
__device__ __forceinline__ void for_each_offset(const Segments& segments, std::int64_t first, const Tile& tile,
                                                Visit visit) {
  const auto place_of = [&](std::int64_t index) {
    const std::int64_t place = offset_at(segments, min(index, segments.count)) - tile.start;
    return index <= segments.count && place >= 0 && place <= tile.size ? static_cast<int>(place) : -1;
  };
  std::int64_t index = first + thread_index();
  int place = place_of(index);
  if (place >= 0) visit(index, place);
  // Short segments have many offsets, whose loads should be in flight together.
  constexpr int kAtOnce = 4;
#pragma unroll 1
  while (place >= 0) {
    int places[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) places[i] = place_of(index + (i + 1) * kThreads);
#pragma unroll
    for (const int next : places) {
      index += kThreads;
      place = next;
      if (place >= 0) visit(index, place);
    }
  }
}

/// Hopper's shared memory holds five tiles. Large items need the registers more.
template <class T>
inline constexpr int kSegmentedBlocks = ptx::kForHopper && sizeof(T) <= 8 ? (sizeof(T) <= 4 ? 5 : 4) : 1;

/// Scans or reduces every segment of an array, in a single pass. Blocks divide the items and not the segments, so any
/// mix of lengths keeps all blocks busy. A block searches the offsets for the segments that begin in its tile, and sets
/// a head flag on each one's first item. From there it maps threads and synchronises as scan_kernel does, with an
/// operator that starts afresh at each head. A reduction writes the running total at each segment's end. Each item is
/// read once, so memory bandwidth is the limit, after the latency of the search.
template <class T, class Combine>
__global__ void __launch_bounds__(kThreads, kSegmentedBlocks<T>)
    segmented_kernel(const ScanParams<T, Combine, Stretch<T, bool>> p) {
  using Shared = SegmentedShared<T>;
  auto& shared = *reinterpret_cast<Shared*>(ptx::shared_memory());
  const Tile tile = take_tile<Shared::kItems>(p.board, p.count, shared.meeting);
  T* items = shared.room.load(p.items, tile);
  prefetch_later<Shared::kItems>(p.board, p.items, tile, p.count);
  for (int i = thread_index(); i < Shared::kItems / kVectorBytes; i += kThreads) {
    reinterpret_cast<uint4*>(shared.heads)[i] = {};
  }
  const std::int64_t first_offset = first_offset_from(p.segments, tile.start);
  // A head in the previous tile hides all before it.
  const bool near_head = first_offset > 0 && offset_at(p.segments, first_offset - 1) >= tile.start - Shared::kItems;
  __syncthreads();
  for_each_offset(p.segments, first_offset, tile, [&](std::int64_t /*index*/, int place) {
    if (place < tile.size) shared.heads[place] = true;
  });
  await_loads();

  if (tile.size > 0) {
    const int owned = tile.share(thread_index() * Shared::kThreadItems, Shared::kThreadItems);
    // An idle thread reads the last item, which nothing writes before the next barrier.
    const int first = owned > 0 ? thread_index() * Shared::kThreadItems : tile.size - 1;
    T* own = items + first;
    const bool* heads = shared.heads + first;
    typename Shared::Carry stretch{heads[0] ? p.begin_with(own[0]) : own[0], heads[0]};
    // A reduction needs only the totals at the ends of segments. All but this thread's first are known at once.
    const bool reduces = p.result == Result::kTotal;
    int first_end = heads[0] ? -1 : owned - 1;
#pragma unroll 8
    for (int i = 1; i < owned; ++i) {
      if (!heads[i]) {
        stretch.total = p.combine(stretch.total, own[i]);
        continue;
      }
      if (reduces) own[i - 1] = stretch.total;
      first_end = min(first_end, i - 1);
      stretch = {p.begin_with(own[i]), true};
    }
    T running = before_thread(stretch, JoinStretches<Combine>{p.combine}, p.board, tile, shared.meeting,
                              near_head ? Needs::kPreviousTile : Needs::kAllTiles)
                    .total;
    if (reduces && owned > 0) {
      own[owned - 1] = stretch.total;
      if (first_end >= 0) own[first_end] = p.combine(running, own[first_end]);
    }
#pragma unroll 4
    for (int i = 0; i < (reduces ? 0 : owned); ++i) {
      const T next = heads[i] ? p.begin_with(own[i]) : p.combine(running, own[i]);
      own[i] = p.result != Result::kExclusive ? next : heads[i] ? p.initial.value : running;
      running = next;
    }
    __syncthreads();
  }

  if (p.result != Result::kTotal) {
    store_tile(p.out, tile, items);
    return;
  }
  // A segment that ends on the border of two tiles belongs to the earlier one.
  for_each_offset(p.segments, first_offset, tile, [&](std::int64_t end, int place) {
    if (end == 0 || (place == 0 && tile.index > 0)) return;
    const bool empty = place == 0 || offset_at(p.segments, end - 1) == tile.start + place;
    p.out[end - 1] = empty ? p.initial.value : items[place - 1];
  });
}

}  // namespace unspool::gpu::scanning

#pragma GCC visibility pop
