#pragma once

// Stable ranking of a block's items by one 8-bit digit. Items are in warp-striped order: see striped_place(). To pad a
// tile, give the places past its count the last digit: they come last, so they also rank last.

#include <cstdint>

#include "unspool/gpu/block/collectives.cuh"

namespace unspool::gpu {

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;
inline constexpr std::uint32_t kLastDigit = kDigits - 1;

/// The place in the tile of this thread's item. Each warp holds consecutive places, dealt to its lanes in turn.
template <int kItems>
__device__ __forceinline__ int striped_place(int item) {
  return (warp_index() * kItems + item) * kWarpSize + lane_index();
}

/// Where the items with one digit lie, once the tile is sorted by digit.
struct DigitRun {
  std::uint32_t start;
  std::uint32_t count;
};

/// Lives in shared memory. All threads call clear(), count() for each item, scan(), and rank() for each item in order.
/// The barriers that it needs are inside, and it can be cleared again at once.
template <int kWarps>
class DigitRanker {
 public:
  static_assert(kWarps * kWarpSize >= kDigits, "each digit needs a thread");

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int i = 0; i < kDigits; i += 4 * kWarpSize) {
      *reinterpret_cast<uint4*>(&counters_[warp_index()][i + 4 * lane_index()]) = uint4{};
    }
    ptx::sync_warp();
  }

  __device__ __forceinline__ void count(std::uint32_t digit) { atomicAdd(&counters_[warp_index()][digit], 1U); }

  /// Gives thread d the run of digit d, and the threads past the last digit nothing of use.
  __device__ __forceinline__ DigitRun scan() {
    __syncthreads();
    const int digit = thread_index();
    std::uint32_t count = 0;
    std::uint32_t start = 0;
    if (digit < kDigits) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) count += counters_[warp][digit];
      start = warp_inclusive_scan(count, Sum{});
      if (lane_index() == kWarpSize - 1) totals_[warp_index()] = start;
      start -= count;
    }
    __syncthreads();
    if (digit < kDigits) {
#pragma unroll
      for (int warp = 0; warp < kDigits / kWarpSize - 1; ++warp) start += warp < warp_index() ? totals_[warp] : 0;
      std::uint32_t next = start;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        const std::uint32_t own = counters_[warp][digit];
        counters_[warp][digit] = next;
        next += own;
      }
    }
    __syncthreads();
    return {start, count};
  }

  /// The item's place in the tile, once that is sorted by digit.
  __device__ __forceinline__ int rank(std::uint32_t digit) {
    const std::uint32_t peers = ptx::match_byte(digit);
    const std::uint32_t above = ~1U << lane_index();
    std::uint32_t& counter = counters_[warp_index()][digit];
    const std::uint32_t next = counter + __popc(peers & ~above);
    ptx::sync_warp();
    if ((peers & above) == 0) counter = next;
    ptx::sync_warp();
    return static_cast<int>(next) - 1;
  }

 private:
  alignas(16) std::uint32_t counters_[kWarps][kDigits];
  std::uint32_t totals_[kDigits / kWarpSize];
};

/// All four steps, for the digits that digit_of(item) gives. Returns what scan() does.
template <int kWarps, int kItems, class DigitOf>
__device__ __forceinline__ DigitRun rank_digits(DigitRanker<kWarps>& ranker, DigitOf digit_of, int (&ranks)[kItems]) {
  ranker.clear();
#pragma unroll
  for (int item = 0; item < kItems; ++item) ranker.count(digit_of(item));
  const DigitRun run = ranker.scan();
#pragma unroll
  for (int item = 0; item < kItems; ++item) ranks[item] = ranker.rank(digit_of(item));
  return run;
}

}  // namespace unspool::gpu
