#pragma once

// Segments longer than a tile are cut into chunks, so that many blocks sort each one. Each pass of their radix sort is
// two kernels: one counts the digits of every chunk, and one moves the items. No block waits for another.

#include "gpu/segmented_sort/tile.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::segments {

/// For each chunk and digit, how many items have it in the segment up to the chunk's end.
struct DigitTable {
  std::uint32_t* low;
  /// Null where there are fewer than 2^32 items.
  std::uint32_t* high;

  __device__ __forceinline__ static std::int64_t cell(int chunk) {
    return std::int64_t{chunk} * kDigits + thread_index();
  }
  __device__ __forceinline__ std::int64_t get(int chunk) const {
    return (high != nullptr ? std::int64_t{high[cell(chunk)]} << 32 : 0) | low[cell(chunk)];
  }
  __device__ __forceinline__ void set(int chunk, std::int64_t count) const {
    low[cell(chunk)] = static_cast<std::uint32_t>(count);
    if (high != nullptr) high[cell(chunk)] = static_cast<std::uint32_t>(count >> 32);
  }

  /// Turns the counts of single chunks into running sums.
  __device__ __forceinline__ void accumulate(int first, int chunks) const {
    constexpr int kBatch = 16;
    std::int64_t sum = 0;
    for (int done = 0; done < chunks; done += kBatch) {
      std::uint32_t counts[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        counts[i] = done + i < chunks ? ptx::load_coherent(low + cell(first + done + i)) : 0;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        sum += counts[i];
        if (done + i < chunks) set(first + done + i, sum);
      }
    }
  }
};

template <class Bits>
struct LongParams {
  Trip<Bits> trip;
  Lists lists;
  DigitTable table;
};

template <class Bits>
__device__ __forceinline__ int tile_length(const Span& span, std::int64_t done) {
  return static_cast<int>(min(span.length - done, std::int64_t{kTile<Bits>}));
}

inline constexpr int kCountSharedBytes = kDigits * sizeof(std::uint32_t);

/// The first half of a radix pass (the upsweep): fills the DigitTable. A block takes one listed chunk at a time, and
/// builds its histogram with shared-memory atomics, between block barriers; thread d then writes the count of digit d.
/// An atomic counter finds the last block to finish a segment, which turns that segment's counts into running sums.
/// Reading the keys limits the speed, or the atomics do where many keys share a digit.
template <class Bits>
__global__ void __launch_bounds__(kThreads) count_long_segments(const LongParams<Bits> p) {
  auto* histogram = reinterpret_cast<std::uint32_t*>(ptx::shared_memory());
  ptx::release_successor();
  ptx::await_predecessor();
  const int listed = p.lists.chunk_count();
  for (auto slot = static_cast<int>(blockIdx.x); slot < listed; slot += static_cast<int>(gridDim.x)) {
    const Chunk& chunk = p.lists.chunks[slot];
    const Span own = chunk.own;
    const int first = chunk.first;
    const int siblings = chunk.siblings;
    histogram[thread_index()] = 0;
    __syncthreads();
    for (std::int64_t done = 0; done < own.length; done += kTile<Bits>) {
      const Bits* from = p.trip.from + own.begin + done + thread_index();
      const int left = tile_length<Bits>(own, done) - thread_index();
      Bits keys[kItems<Bits>];
#pragma unroll
      for (int i = 0; i < kItems<Bits>; ++i) keys[i] = i * kThreads < left ? ptx::load_input(from + i * kThreads) : 0;
#pragma unroll
      for (int i = 0; i < kItems<Bits>; ++i) {
        if (i * kThreads < left) atomicAdd(&histogram[p.trip.digit(keys[i], p.trip.shift)], 1U);
      }
    }
    __syncthreads();
    p.table.low[DigitTable::cell(slot)] = histogram[thread_index()];
    if (arrive_last(&p.lists.chunks[first].arrivals, siblings)) p.table.accumulate(first, siblings);
  }
}

template <class Bits>
struct MoveMemory {
  TileMemory<Bits> tile;
  /// For each digit, an item's target less its place in the sorted tile.
  std::int64_t shifts[kDigits];
  std::int64_t warp_totals[kWarps];
};

/// The second half of a radix pass (the downsweep): scatters keys and values by one digit, stably. A block takes one
/// listed chunk at a time, and thread d works out from the DigitTable where the chunk's items with digit d go. The
/// block then sorts each tile by digit in shared memory, so that neighbouring threads write neighbouring items. It
/// needs only block barriers. The ranking and the scattered writes limit the speed.
template <class Bits>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<Bits>) move_long_segments(const LongParams<Bits> p) {
  auto& memory = *reinterpret_cast<MoveMemory<Bits>*>(ptx::shared_memory());
  ptx::release_successor();
  ptx::await_predecessor();
  const int listed = p.lists.chunk_count();
  for (auto slot = static_cast<int>(blockIdx.x); slot < listed; slot += static_cast<int>(gridDim.x)) {
    const Chunk chunk = p.lists.chunks[slot];
    const std::int64_t total = p.table.get(chunk.first + chunk.siblings - 1);
    std::int64_t target = chunk.segment.begin + (slot > chunk.first ? p.table.get(slot - 1) : 0);
    target += block_scan(total, Sum{}, memory.warp_totals).inclusive - total;

    for (std::int64_t done = 0; done < chunk.own.length; done += kTile<Bits>) {
      const Tile<Bits> tile(p.trip, chunk.own.begin + done, tile_length<Bits>(chunk.own, done));
      const DigitRun run = tile.sort_into(memory.tile, p.trip.shift);
      memory.shifts[thread_index()] = target - run.start;
      target += run.count;
      __syncthreads();
      tile.deliver(memory.tile,
                   [&](Bits key, int place) { return memory.shifts[p.trip.digit(key, p.trip.shift)] + place; });
    }
  }
}

}  // namespace unspool::gpu::segments

#pragma GCC visibility pop
