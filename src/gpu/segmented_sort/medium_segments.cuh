#pragma once

// Segments that are too long for sort_short_segments, and fit in one tile.

#include "gpu/segmented_sort/tile.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::segments {

template <class Bits>
struct MediumParams {
  Trip<Bits> trip;
  int passes;
  Offsets offsets;
  Lists lists;
};

/// Sorts the segments that sort_short_segments listed as medium. A block takes one at a time, holds its items in
/// registers, and runs every pass of a least-significant-digit radix sort through shared memory. It needs only block
/// barriers, four for each pass. Global memory is read and written once, so the ranking in shared memory limits the
/// speed.
template <class Bits, int kEach>
__global__ void __launch_bounds__(kThreads, (kResidentBlocks<Bits, kEach>))
    sort_medium_segments(const MediumParams<Bits> p) {
  auto& memory = *reinterpret_cast<TileMemory<Bits, kEach>*>(ptx::shared_memory());
  ptx::release_successor();
  const std::int64_t listed = p.lists.medium_count();
  for (std::int64_t slot = blockIdx.x; slot < listed; slot += gridDim.x) {
    const std::int64_t segment = p.lists.medium[slot];
    const std::int64_t begin = p.offsets[segment];
    Tile<Bits, kEach> tile(p.trip, begin, static_cast<int>(p.offsets[segment + 1] - begin));
    for (int pass = 0;;) {
      tile.sort_into(memory, p.trip.shift + pass * kDigitBits);
      __syncthreads();
      if (++pass == p.passes) break;
      tile.reload(memory);
    }
    tile.deliver(memory, [&](Bits /*key*/, int place) { return begin + place; });
  }
}

}  // namespace unspool::gpu::segments

#pragma GCC visibility pop
