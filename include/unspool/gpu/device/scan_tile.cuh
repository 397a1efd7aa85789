#pragma once

// What the single-pass kernels (scan, compaction and runs) share. A block takes a tile, and holds it in shared memory
// while it waits for the tiles before it. Shared memory is used because a multiprocessor can keep far more loads in
// flight to it than to registers.

#include <climits>
#include <cstdint>
#include <string>
#include <type_traits>

#include "unspool/gpu/device/scan_look_back.cuh"
#include "unspool/gpu/runtime/call.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::scanning {

inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarpSize;
inline constexpr int kThreadBytes = 172;
inline constexpr int kVectorBytes = 16;

/// The size of a tile, for items that need kBytes of shared memory each.
template <int kBytes>
struct Tiling {
  static_assert(kBytes <= kThreadBytes, "these items are too large for a tile in shared memory");
  /// Neighbouring threads start an odd number of items, or of words, apart, and so in different banks.
  static constexpr int kThreadItems = kBytes <= 2 ? kThreadBytes / kBytes : (kThreadBytes / kBytes - 1) | 1;
  static constexpr int kWarpItems = kThreadItems * kWarpSize;
  static constexpr int kItems = kThreadItems * kThreads;
};

struct Tile {
  __device__ static Tile of(int index, int items, std::int64_t count) {
    const std::int64_t start = std::int64_t{index} * items;
    const bool last = count - start <= items;
    return {index, start, last ? static_cast<int>(count - start) : items, last};
  }

  int index;
  std::int64_t start;
  int size;
  bool last;

  /// How many of the `most` items from `first` on exist.
  __device__ int share(int first, int most) const { return max(0, min(most, size - first)); }
};

/// The shared memory in which a block's warps meet.
template <class T>
struct Meeting {
  T warps[kWarps];
  int ticket;
};

/// Takes the next tile from an atomic counter. Tiles thus go out in the order in which blocks start, so the look-back
/// never waits for a block that has not been scheduled, which could deadlock.
template <int kItems, class T>
__device__ __forceinline__ Tile take_tile(const Board<T>& board, std::int64_t count, Meeting<T>& meeting) {
  ptx::await_predecessor();
  if (thread_index() == 0) meeting.ticket = board.tickets == nullptr ? 0 : atomicAdd(board.tickets, 1);
  __syncthreads();
  return Tile::of(meeting.ticket, kItems, count);
}

/// Calls vector(offset) for each aligned 16 bytes of an array, and byte(offset) for the rest, across the block.
template <class Vector, class Byte>
__device__ __forceinline__ void for_each_piece(const void* array, int bytes, Vector vector, Byte byte) {
  const int begin = min(bytes, static_cast<int>((0 - reinterpret_cast<std::uintptr_t>(array)) % kVectorBytes));
  const int end = bytes - (bytes - begin) % kVectorBytes;
#pragma unroll 4
  for (int at = begin + thread_index() * kVectorBytes; at < end; at += kThreads * kVectorBytes) vector(at);
  if (thread_index() < begin) byte(thread_index());
  if (thread_index() < bytes - end) byte(end + thread_index());
}

/// Shared memory for a tile. The items get the same offset from a multiple of 16 bytes as they have in global memory,
/// so an array of any alignment loads in 16-byte vectors.
template <class T, int kItems>
struct Room {
  /// The items are there after await_loads().
  __device__ __forceinline__ T* load(const T* array, const Tile& tile) {
    const char* from = reinterpret_cast<const char*>(array + tile.start);
    char* to = bytes + reinterpret_cast<std::uintptr_t>(from) % kVectorBytes;
    const ptx::SharedAddress address = ptx::shared_base() + static_cast<int>(to - ptx::shared_memory());
    for_each_piece(
        from, tile.size * static_cast<int>(sizeof(T)), [&](int at) { ptx::copy_async(address + at, from + at); },
        [&](int at) { to[at] = from[at]; });
    return reinterpret_cast<T*>(to);
  }

  alignas(alignof(T) > 128 ? alignof(T) : 128) char bytes[kItems * sizeof(T) + kVectorBytes];
};

/// Brings a later tile into the L2 cache. Memory then stays busy while blocks compute and wait in the look-back.
template <int kItems, class T, class Carry>
__device__ __forceinline__ void prefetch_later(const Board<Carry>& board, const T* array, const Tile& tile,
                                               std::int64_t count) {
  constexpr int kLineBytes = 128;
  const std::int64_t start = tile.start + std::int64_t{board.lead} * kItems;
  if (board.lead == 0 || start + kItems > count) return;
  const char* first = reinterpret_cast<const char*>(array + start);
  for (int at = thread_index() * kLineBytes; at < kItems * static_cast<int>(sizeof(T)); at += kThreads * kLineBytes)
    ptx::prefetch(first + at);
}

__device__ __forceinline__ void await_loads() {
  ptx::commit_copies();
  ptx::await_copies<0>();
  __syncthreads();
}

template <class T>
__device__ __forceinline__ void store_tile(T* array, const Tile& tile, const T* items) {
  T* out = array + tile.start;
  char* to = reinterpret_cast<char*>(out);
  const char* from = reinterpret_cast<const char*>(items);
  if ((reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % kVectorBytes == 0) {
    for_each_piece(
        to, tile.size * static_cast<int>(sizeof(T)),
        [&](int at) { *reinterpret_cast<uint4*>(to + at) = *reinterpret_cast<const uint4*>(from + at); },
        [&](int at) { to[at] = from[at]; });
  } else {
#pragma unroll 4
    for (int i = thread_index(); i < tile.size; i += kThreads) out[i] = items[i];
  }
}

/// Which earlier tiles a tile's prefix depends on. One that ends a group looks back at all of them even so.
enum class Needs : std::uint8_t { kNoTile, kPreviousTile, kAllTiles };

/// This warp's exclusive prefix: the combination of the totals of all earlier warps, in this tile and all earlier ones.
/// The whole block calls it, and the last lane of each warp gives the warp's `total`. The result means nothing in the
/// first warp of tile 0. Nor does it under Needs::kNoTile.
template <class T, class Combine, class Earlier>
__device__ __forceinline__ T before_warp(const T& total, Combine combine, const Earlier& board, const Tile& tile,
                                         Meeting<T>& meeting, Needs needs = Needs::kAllTiles) {
  const int lane = lane_index();
  if (lane == kWarpSize - 1) meeting.warps[warp_index()] = total;
  __syncthreads();
  if (warp_index() == 0) {
    const T through = warp_inclusive_scan(meeting.warps[lane % kWarps], combine);
    const T of_tile = value_of_lane(through, kWarps - 1);
    T before = value_below(through);
    if (lane == 0 && !tile.last) post_total(board, tile.index, of_tile);
    if (ends_group(tile.index)) needs = Needs::kAllTiles;
    if (tile.index > 0 && needs != Needs::kNoTile) {
      const T before_tile = needs == Needs::kPreviousTile ? previous_total(board, tile.index, of_tile)
                                                          : look_back(board, tile.index, of_tile, combine);
      before = lane == 0 ? before_tile : combine(before_tile, before);
    }
    ptx::sync_warp();
    if (lane < kWarps) meeting.warps[lane] = before;
  }
  __syncthreads();
  return meeting.warps[warp_index()];
}

__device__ __forceinline__ bool is_first_thread(const Tile& tile) { return tile.index == 0 && thread_index() == 0; }

/// This thread's exclusive prefix, as before_warp() gives a warp's. It means nothing where is_first_thread().
template <class T, class Combine, class Earlier>
__device__ __forceinline__ T before_thread(const T& total, Combine combine, const Earlier& board, const Tile& tile,
                                           Meeting<T>& meeting, Needs needs = Needs::kAllTiles) {
  const T through = warp_inclusive_scan(total, combine);
  const T below = value_below(through);
  const T before = before_warp(through, combine, board, tile, meeting, needs);
  if (tile.index == 0 && warp_index() == 0) return below;
  return lane_index() == 0 ? before : combine(before, below);
}

/// A stretch of items in which segments may begin: how many do, and the total since the last beginning.
template <class T, class Heads>
struct Stretch {
  T total;
  Heads heads;
};

template <class Combine>
struct JoinStretches {
  template <class T, class Heads>
  __device__ Stretch<T, Heads> operator()(const Stretch<T, Heads>& left, const Stretch<T, Heads>& right) const {
    return {right.heads ? right.total : combine(left.total, right.total), static_cast<Heads>(left.heads + right.heads)};
  }

  Combine combine;
};

/// Refuses a count that is negative or too large. The limit also keeps every size in bytes far from overflow.
inline void require_items(const Call& call, const char* argument, std::int64_t count) {
  constexpr std::int64_t kMost = std::int64_t{INT_MAX} * kThreads;
  call.require_count(argument, count);
  if (count > kMost)
    call.refuse(argument, "must be at most " + std::to_string(kMost) + ", not " + std::to_string(count));
}

/// Takes the look-back's Board from scratch memory and clears it. Launches a block for each tile, or one block where
/// there are no items.
template <class Shared, class Params>
void launch_tiles(Call& call, const char* name, void (*kernel)(Params), Params params) {
  using Entry = std::remove_pointer_t<decltype(params.board.tiles)>;
  static_assert(sizeof(Shared) <= kPlainSharedBytes);
  const std::size_t tiles = params.count == 0 ? 1 : (params.count - 1) / Shared::kItems + 1;
  const std::size_t notices = 1 + tiles + tiles / kTilesInGroup;
  Entry* memory = nullptr;
  const auto carve = [&](Carver& carver) {
    if (tiles > 1) memory = carver.take<Entry>(notices);
  };
  if (!call.take_scratch(carve)) return;
  if (memory != nullptr) {
    call.clear(memory, notices * sizeof(Entry));
    params.board = {reinterpret_cast<int*>(memory + notices - 1), memory, memory + tiles};
    // Older cards have less L2 cache, which a prefetched tile could leave before it is read. With few tiles, too many
    // prefetches would be for the first blocks, which all load at once anyway.
    const DeviceLimits& limits = call.queue().limits;
    if (limits.code_capability >= 90 && tiles >= std::size_t{32} * limits.multiprocessors)
      params.board.lead = limits.multiprocessors;
  }
  launch(name, kernel, {dim3(static_cast<unsigned>(tiles)), kThreads, sizeof(Shared)}, call.queue(), params);
}

}  // namespace unspool::gpu::scanning

#pragma GCC visibility pop
