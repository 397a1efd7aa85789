#pragma once

#include "gpu/segmented_sort/items.cuh"
#include "unspool/gpu/ptx/occupancy.h"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::segments {

/// The most that do not spill. Narrow keys take more registers.
template <class Bits, int kEach = kItems<Bits>>
inline constexpr int kResidentBlocks = (sizeof(Bits) < 4 ? 2 : 3) - (kEach > kItems<Bits> && !ptx::kForHopper ? 1 : 0);

template <class Bits, int kEach = kItems<Bits>>
struct TileMemory {
  DigitRanker<kWarps> ranker;
  Bits keys[kThreads * kEach];
  std::uint32_t tags[kThreads * kEach];
};

/// Up to kEach items in each thread's registers. They are spread evenly over the warps, so a short tile takes less
/// time.
template <class Bits, int kEach = kItems<Bits>>
class Tile {
 public:
  using Memory = TileMemory<Bits, kEach>;

  __device__ __forceinline__ Tile(const Trip<Bits>& trip, std::int64_t begin, int length)
      : trip_(trip),
        begin_(begin),
        length_(length),
        rounds_(divide_up(length, kThreads)),
        first_place_(warp_index() * rounds_ * kWarpSize + lane_index()) {
    const Bits* keys = trip.from + begin;
    each_item([&](int item, int place) {
      keys_[item] = place < length ? ptx::load_input(keys + place) : 0;
      tags_[item] = place < length ? trip.values.tag(begin, place) : 0;
    });
  }

  /// Puts the items in memory, in the order of one digit. A barrier must follow. Gives thread d the run of digit d, in
  /// which the last digit's count includes the padding.
  __device__ __forceinline__ DigitRun sort_into(Memory& memory, int shift) const {
    const auto digit = [&](int item, int place) {
      return place < length_ ? trip_.digit(keys_[item], shift) : kLastDigit;
    };
    memory.ranker.clear();
    each_item([&](int item, int place) { memory.ranker.count(digit(item, place)); });
    const DigitRun run = memory.ranker.scan();
    each_item([&](int item, int place) {
      const int rank = memory.ranker.rank(digit(item, place));
      memory.keys[rank] = keys_[item];
      memory.tags[rank] = tags_[item];
    });
    return run;
  }

  __device__ __forceinline__ void reload(const Memory& memory) {
    each_item([&](int item, int place) {
      keys_[item] = memory.keys[place];
      tags_[item] = memory.tags[place];
    });
  }

  /// Writes each item in memory to target_of(key, place).
  template <class TargetOf>
  __device__ __forceinline__ void deliver(const Memory& memory, TargetOf target_of) const {
    const auto deliver_one = [&](int place) {
      const Bits key = memory.keys[place];
      const std::int64_t target = target_of(key, place);
      trip_.to[target] = key;
      trip_.values.deliver(memory.tags[place], begin_, target);
    };
    // The same loop twice: unrolled, the copies of wide values would be most of the kernel.
    if (trip_.values.in_tag) {
#pragma unroll 4
      for (int place = thread_index(); place < length_; place += kThreads) deliver_one(place);
      return;
    }
#pragma unroll 1
    for (int place = thread_index(); place < length_; place += kThreads) deliver_one(place);
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void each_item(Visit visit) const {
#pragma unroll
    for (int item = 0; item < kEach; ++item) {
      if (item < rounds_) visit(item, first_place_ + item * kWarpSize);
    }
  }

  const Trip<Bits>& trip_;
  std::int64_t begin_;
  int length_;
  int rounds_;
  int first_place_;
  Bits keys_[kEach] = {};
  std::uint32_t tags_[kEach] = {};
};

}  // namespace unspool::gpu::segments

#pragma GCC visibility pop
