#pragma once

// The radix sort's decoupled look-back, which tells each tile how many keys of each digit the tiles before it hold. A
// tile publishes its own count early, and its running total once it knows it. It has one status word for each digit,
// with a state in the top two bits and the number below them. Every launch leaves all words in the state "total", which
// the next launch reads as "nothing yet". The states thus advance by two with each launch, modulo four, and the words
// are cleared only once for the whole sort.

#include <cstdint>

#include "unspool/gpu/device/radix_rank.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::radix {

/// Thread d of a block calls each function for digit d.
struct DigitLookBack {
  static constexpr std::uint32_t kOwnCount = 1U << 30;
  static constexpr std::uint32_t kTotal = 2U << 30;

  /// [tiles][kDigits]. All launches that share them have the same number of tiles.
  std::uint32_t* statuses;
  /// kTotal times the number of earlier launches.
  std::uint32_t nothing_yet;

  __device__ __forceinline__ void publish(int tile, std::uint32_t state, std::uint32_t number) const {
    ptx::store_signal(statuses + tile * kDigits + thread_index(), nothing_yet + state + number);
  }

  /// Walks back over the earlier tiles and adds their counts, until it meets a running total; it spins on a tile that
  /// has published nothing. It reads kWindow tiles at a time, since a large card starts dozens of tiles in the time of
  /// one load.
  template <int kWindow>
  __device__ __forceinline__ std::uint32_t count_before(int tile) const {
    std::uint32_t sum = 0;
    while (tile > 0) {
      const std::uint32_t* own = statuses + tile * kDigits + thread_index();
      std::uint32_t words[kWindow];
#pragma unroll
      for (int i = 0; i < kWindow; ++i) words[i] = i < tile ? ptx::load_signal(own - (i + 1) * kDigits) : nothing_yet;
#pragma unroll
      for (int i = 0; i < kWindow; ++i) {
        const std::uint32_t word = words[i] - nothing_yet;
        if (word < kOwnCount) break;
        sum += word % kOwnCount;
        tile = word >= kTotal ? 0 : tile - 1;
        if (word >= kTotal) break;
      }
    }
    return sum;
  }
};

}  // namespace unspool::gpu::radix

#pragma GCC visibility pop
