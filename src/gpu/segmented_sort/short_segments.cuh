#pragma once

// The first kernel of the segmented sort, which sorts the short segments and lists the others.

#include "gpu/segmented_sort/items.cuh"

#pragma GCC visibility push(hidden)
#include "unspool/gpu/ptx/occupancy.h"

namespace unspool::gpu::segments {

inline constexpr int kShortItemsPerLane = 8;
/// One block adds up the counts of a segment's chunks, so they must stay few.
inline constexpr std::int64_t kMostChunks = 384;

template <class Bits>
struct ShortParams {
  Trip<Bits> trip;
  Offsets offsets;
  std::int64_t segments;
  std::int64_t count;
  /// A segment has 2^lanes_log2 lanes, at most a warp.
  int lanes_log2;
  int longest_medium;
  std::int64_t least_chunk_tiles;
  Lists lists;
};

template <class Bits>
struct alignas(16) Quad {
  using Word = std::conditional_t<sizeof(Bits) == 8, std::uint64_t, std::uint32_t>;
  Word words[4];
};

template <class Bits>
inline constexpr int kShortSharedBytes = kThreads* kShortItemsPerLane / 4 * sizeof(Quad<Bits>);

template <class Bits>
__device__ __forceinline__ void list_segment(const ShortParams<Bits>& p, std::int64_t segment, Span span) {
  const Lists& lists = p.lists;
  if (span.length <= p.longest_medium) {
    const auto slot = static_cast<std::int64_t>(atomicAdd(&lists.sizes->medium, 1ULL));
    if (slot < lists.medium_capacity) lists.medium[slot] = segment;
    return;
  }
  const std::int64_t tiles = divide_up(span.length, kMostChunks * kTile<Bits>);
  const std::int64_t step = max(tiles, p.least_chunk_tiles) * kTile<Bits>;
  const auto chunks = static_cast<int>(divide_up(span.length, step));
  const auto first = static_cast<std::int64_t>(atomicAdd(&lists.sizes->chunks, 1ULL * chunks));
  if (first + chunks > lists.chunk_capacity) return;
#pragma unroll 1
  for (int i = 0; i < chunks; ++i) {
    const Span own{span.begin + i * step, min(step, span.length - i * step)};
    lists.chunks[first + i] = {span, own, static_cast<int>(first), chunks, 0};
  }
}

/// How many keys go before the one at `place` in a stable sort. The keys are padded to whole quads with the largest
/// word, so the padding is never counted.
template <class Bits>
__device__ __forceinline__ int count_before(const Quad<Bits>* quads, int length, int place) {
  const auto* words = reinterpret_cast<const typename Quad<Bits>::Word*>(quads);
  const auto own = words[place];
  const int own_quad = place / 4;
  // In earlier quads equal keys count too. Where own + 1 wraps to 0, all of them do.
  int before = own + 1 == 0 ? 4 * own_quad : 0;
#pragma unroll 4
  for (int i = 0; 4 * i < length; ++i) {
    const Quad<Bits> quad = quads[i];
    const auto limit = i < own_quad ? own + 1 : own;
#pragma unroll
    for (const auto word : quad.words) {
      if (word < limit) ++before;
    }
  }
  const Quad<Bits> quad = quads[own_quad];
#pragma unroll
  for (int i = 0; i < 3; ++i) before += i < place % 4 && quad.words[i] == own ? 1 : 0;
  return before;
}

/// Sorts each segment of up to 8 items a lane, lists longer ones for the other kernels, and flags invalid offsets. A
/// group of 8, 16 or 32 lanes takes one segment at a time, and puts its keys in shared memory. An item's place is the
/// number of items that go before it, so each lane counts that for its own items, four keys to a read, and writes them
/// straight to the output. Only warps synchronise, and the lists grow by global atomics. The comparisons grow with the
/// square of a segment's length, and limit the longer segments; memory limits the shortest.
template <class Bits>
__global__ void __launch_bounds__(kThreads, (ptx::kBlocksUpTo<kThreads, 6>))
    sort_short_segments(const ShortParams<Bits> p) {
  using Word = typename Quad<Bits>::Word;
  const Trip<Bits>& trip = p.trip;
  const int lanes = 1 << p.lanes_log2;
  const int lane = thread_index() & (lanes - 1);
  auto* quads = reinterpret_cast<Quad<Bits>*>(ptx::shared_memory()) + (thread_index() - lane) * kShortItemsPerLane / 4;
  auto* words = reinterpret_cast<Word*>(quads);
  const std::int64_t groups = kThreads >> p.lanes_log2;

  for (std::int64_t first = blockIdx.x * groups; first < p.segments; first += gridDim.x * groups) {
    const std::int64_t segment = first + (thread_index() >> p.lanes_log2);
    std::int64_t begin = 0;
    int length = 0;
    if (segment < p.segments) {
      begin = p.offsets[segment];
      const std::int64_t end = p.offsets[segment + 1];
      if (begin < 0 || begin > end || end > p.count) {
        p.lists.sizes->broken = 1;
      } else if (end - begin <= std::int64_t{lanes} * kShortItemsPerLane) {
        length = static_cast<int>(end - begin);
      } else if (lane == 0) {
        list_segment(p, segment, {begin, end - begin});
      }
    }

    // Loaded early to hide its latency: most lanes have only this one item.
    std::uint32_t tag = lane < length ? trip.values.tag(begin, lane) : 0;
    const Bits* keys = trip.from + begin;
#pragma unroll 1
    for (int place = lane; place < (length + 3) / 4 * 4; place += lanes) {
      words[place] = place < length ? trip.compared(ptx::load_input(keys + place)) : ~Word{0};
    }
    ptx::sync_warp();
#pragma unroll 1
    for (int place = lane; place < length; place += lanes) {
      if (place != lane) tag = trip.values.tag(begin, place);
      const Bits key = ptx::load_input(keys + place);
      const std::int64_t target = begin + count_before(quads, length, place);
      trip.to[target] = key;
      trip.values.deliver(tag, begin, target);
    }
    ptx::sync_warp();
  }
}

}  // namespace unspool::gpu::segments

#pragma GCC visibility pop
