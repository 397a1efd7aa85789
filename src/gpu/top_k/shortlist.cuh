#pragma once

// The k smallest of a stream of distinct 64-bit entries, kept by one block in shared memory. Most entries fail one
// comparison with a bound, which tightens whenever the list has to be cut back to k.

#include "unspool/gpu/block/collectives.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::selection {

using Entry = std::uint64_t;

inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarpSize;
inline constexpr int kItems = 16;
inline constexpr int kTile = kThreads * kItems;
inline constexpr int kLongestList = 1024;
/// Above every bound, so it is never listed.
inline constexpr Entry kNoEntry = ~Entry{0};

struct ShortlistMemory {
  static constexpr int kCapacity = kTile + kLongestList + 256;

  Entry entries[kCapacity];
  int histogram[kThreads];
  int warp_words[kWarps];
  int size;
  int cut_digit;
  int cut_wanted;
};

/// All threads of the block call each member together.
class Shortlist {
 public:
  __device__ Shortlist(ShortlistMemory& memory, int k) : memory_(memory), k_(k) {
    if (thread_index() == 0) memory_.size = 0;
    __syncthreads();
  }

  __device__ __forceinline__ void offer(const Entry (&tile)[kItems]) {
    if (size_ > ShortlistMemory::kCapacity - kTile) cut();
    if (size_ == 0 && k_ <= kThreads) estimate_bound(tile);
    int passed = 0;
#pragma unroll
    for (const Entry entry : tile) passed += entry <= bound_ ? 1 : 0;
    if (passed > 0) {
      Entry* to = memory_.entries + atomicAdd(&memory_.size, passed);
#pragma unroll
      for (const Entry entry : tile) {
        if (entry <= bound_) *to++ = entry;
      }
    }
    __syncthreads();
    size_ = memory_.size;
    __syncthreads();
  }

  /// Leaves the k smallest, or all if there are fewer, in any order.
  __device__ __forceinline__ void cut() {
    if (size_ <= k_) return;
    bound_ = find_bound();
    // No entry is written beyond those that have been read.
    for (int first = 0; first < size_; first += kThreads) {
      const Entry entry = (*this)[first + thread_index()];
      __syncthreads();
      if (entry <= bound_) memory_.entries[atomicAdd(&memory_.size, 1)] = entry;
    }
    __syncthreads();
    size_ = k_;
  }

  /// A bitonic network whose comparators all point one way, so that it needs no padding.
  __device__ __forceinline__ void sort() {
    for (int run = 1; run < size_; run *= 2) {
      for (int gap = run; gap > 0; gap /= 2) {
        for (int pair = thread_index(); pair < size_; pair += kThreads) {
          const int low = 2 * pair - (pair & (gap - 1));
          const int high = low ^ (gap == run ? 2 * run - 1 : gap);
          if (high >= size_) continue;
          const Entry left = memory_.entries[low];
          const Entry right = memory_.entries[high];
          memory_.entries[low] = left < right ? left : right;
          memory_.entries[high] = left < right ? right : left;
        }
        __syncthreads();
      }
    }
  }

  __device__ __forceinline__ Entry operator[](int place) const {
    return place < size_ ? memory_.entries[place] : kNoEntry;
  }

 private:
  /// If each warp has k / kWarps lanes with an entry at or below a bound, the block has k entries there. Only the
  /// entries' high words are compared. A lane without entries gives the bound that passes everything.
  __device__ __forceinline__ void estimate_bound(const Entry (&tile)[kItems]) {
    std::uint32_t least = ~0U;
#pragma unroll
    for (const Entry entry : tile) least = min(least, static_cast<std::uint32_t>(entry >> 32));
    int lanes_below = 0;
#pragma unroll
    for (int lane = 0; lane < kWarpSize; ++lane) lanes_below += ptx::shuffle(least, lane) < least ? 1 : 0;
    const auto larger = [](std::uint32_t left, std::uint32_t right) { return max(left, right); };
    const std::uint32_t high = block_reduce(lanes_below * kWarps < k_ ? least : 0, larger,
                                            reinterpret_cast<std::uint32_t(&)[kWarps]>(memory_.warp_words));
    bound_ = Entry{high} << 32 | (~0U - 1);
  }

  /// Radix select: finds a value that exactly k entries do not exceed, a byte at a time from the top. Leaves
  /// memory_.size at 0.
  __device__ __forceinline__ Entry find_bound() {
    Entry prefix = 0;
    int wanted = k_;
    memory_.histogram[thread_index()] = 0;
    if (thread_index() == 0) memory_.size = 0;
    __syncthreads();
    for (int shift = 56;; shift -= 8) {
      for (int place = thread_index(); place < size_; place += kThreads) {
        const Entry top = memory_.entries[place] >> shift;
        if (top >> 8 == prefix) atomicAdd(&memory_.histogram[top & 0xff], 1);
      }
      __syncthreads();
      const int count = memory_.histogram[thread_index()];
      memory_.histogram[thread_index()] = 0;
      const int through = block_scan(count, Sum{}, memory_.warp_words).inclusive;
      if (through - count < wanted && wanted <= through) {
        memory_.cut_digit = thread_index();
        memory_.cut_wanted = wanted == through ? 0 : wanted - (through - count);
      }
      __syncthreads();
      prefix = prefix << 8 | static_cast<Entry>(memory_.cut_digit);
      wanted = memory_.cut_wanted;
      if (wanted == 0) return prefix << shift | ((Entry{1} << shift) - 1);
    }
  }

  ShortlistMemory& memory_;
  int k_;
  int size_ = 0;
  Entry bound_ = kNoEntry - 1;
};

}  // namespace unspool::gpu::selection

#pragma GCC visibility pop
