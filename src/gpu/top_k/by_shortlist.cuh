#pragma once

// Top-k in one read of the input: each block keeps the best k of a slice of a row, and a second kernel the best k of
// those. A 64-bit entry has a value's ordered bits in its high part and the column in its low part, so no two entries
// are equal, and among equal values the lower column wins.

#include "gpu/top_k/shortlist.cuh"
#include "unspool/gpu/device/radix_key.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::selection {

template <class Bits>
struct ShortlistParams {
  const Bits* values;
  Bits* top_values;
  std::int32_t* top_indices;
  RadixKey<Bits> order;
  std::int64_t rows;
  std::int64_t row_stride;
  int columns;
  int k;
  int slices;
  /// [rows, slices, k], unless a row is one slice.
  Entry* candidates;
};

/// Keeps the best of `count` items, or of every `step`th tile of them from tile `first` on.
template <class Load, class Encode>
__device__ __forceinline__ void select(Shortlist& list, int count, int first, int step, Load load, Encode encode) {
  const auto end = static_cast<unsigned>(count);
  for (unsigned start = first * kTile; start < end; start += step * kTile) {
    const unsigned own = start + thread_index();
    decltype(load(0)) items[kItems];
    Entry tile[kItems];
    // No branch lies between the loads, so that all are in flight together.
#pragma unroll
    for (int i = 0; i < kItems; ++i) items[i] = load(min(own + i * kThreads, end - 1));
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      tile[i] = own + i * kThreads < end ? encode(items[i], own + i * kThreads) : kNoEntry;
    list.offer(tile);
  }
  list.cut();
}

template <class Bits>
__device__ __forceinline__ void write_row(const ShortlistParams<Bits>& p, std::int64_t row, Shortlist& list) {
  list.sort();
  for (int place = thread_index(); place < p.k; place += kThreads) {
    const auto column = static_cast<std::int32_t>(list[place]);
    p.top_indices[row * p.k + place] = column;
    p.top_values[row * p.k + place] = p.values[row * p.row_stride + column];
  }
}

/// Finds the best k values of each slice of each row. blockIdx.x strides over the rows, and blockIdx.y is the slice,
/// which is every `slices`th tile of the row. Each thread offers 16 values of a tile to the block's Shortlist, which
/// takes block barriers and shared-memory atomics. A row of one slice is sorted and written here; otherwise the
/// survivors go to `candidates`. Most values fail one comparison, so memory bandwidth limits long rows, and cutting and
/// sorting the list limit short rows or a large k.
template <class Bits>
__global__ void __launch_bounds__(kThreads, 4) select_in_slices(const ShortlistParams<Bits> p) {
  const auto slice = static_cast<int>(blockIdx.y);
  for (std::int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    Shortlist list(*reinterpret_cast<ShortlistMemory*>(ptx::shared_memory()), p.k);
    const Bits* values = p.values + row * p.row_stride;
    select(
        list, p.columns, slice, p.slices, [&](unsigned column) { return ptx::load_input(values + column); },
        [&](Bits value, unsigned column) { return Entry{p.order.ordered(value)} << (64 - 8 * sizeof(Bits)) | column; });
    if (p.slices == 1) {
      write_row(p, row, list);
    } else {
      Entry* candidates = p.candidates + (row * p.slices + slice) * p.k;
      for (int place = thread_index(); place < p.k; place += kThreads) candidates[place] = list[place];
    }
  }
}

/// Finds the best k of the candidates that select_in_slices left for a row, sorts them, and writes their values and
/// columns. One block takes each row, and streams its slices * k candidates through a Shortlist. There are few blocks
/// and little data, so the latency of the list's block barriers is the limit.
template <class Bits>
__global__ void __launch_bounds__(kThreads) select_among_slices(const ShortlistParams<Bits> p) {
  Shortlist list(*reinterpret_cast<ShortlistMemory*>(ptx::shared_memory()), p.k);
  const std::int64_t row = blockIdx.x;
  const Entry* candidates = p.candidates + row * p.slices * p.k;
  select(
      list, p.slices * p.k, 0, 1, [&](unsigned place) { return candidates[place]; },
      [](Entry entry, unsigned /*place*/) { return entry; });
  write_row(p, row, list);
}

}  // namespace unspool::gpu::selection

#pragma GCC visibility pop
