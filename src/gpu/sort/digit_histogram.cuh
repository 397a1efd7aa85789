#pragma once

// The first kernel of the onesweep radix sort.

#include <algorithm>
#include <cstdint>

#include "unspool/gpu/device/radix_key.cuh"
#include "unspool/gpu/device/radix_rank.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::radix {

/// The type that atomicAdd() takes for 64 bits.
using Offset = unsigned long long;

__host__ __device__ inline std::uint32_t digit_mask(int shift, int end_bit) {
  return end_bit - shift >= kDigitBits ? kLastDigit : (1U << (end_bit - shift)) - 1;
}

template <class Bits>
struct HistogramParams {
  const Bits* keys;
  std::int64_t count;
  RadixKey<Bits> key;
  BitRange bits;
  int passes;
  /// [passes][kDigits], zero at first.
  Offset* starts;
  /// The look-back's status words, which this kernel clears for the passes.
  uint4* statuses;
  int status_vectors;
  /// How many copies of the counters a block keeps: a power of two.
  int copies;
};

inline constexpr int kHistogramThreads = 1024;

template <class Bits>
inline constexpr int kHistogramItems = sizeof(Bits) == 8 ? 8 : 16;

template <bool kWhole, class Bits>
__device__ __forceinline__ void count_digits(const HistogramParams<Bits>& p, std::int64_t first, std::uint32_t* own) {
  constexpr int kItems = kHistogramItems<Bits>;
  const std::int64_t stride = std::int64_t{gridDim.x} * kHistogramThreads;
  Bits keys[kWhole ? kItems : 1];
#pragma unroll
  for (Bits& key : keys) {
    key = p.keys[first];
    first += stride;
  }
#pragma unroll
  for (Bits& key : keys) key = p.key.ordered(key);
#pragma unroll 1
  for (int pass = 0; pass < p.passes; ++pass, own += kDigits * p.copies) {
    const int shift = p.bits.begin + pass * kDigitBits;
    const std::uint32_t mask = digit_mask(shift, p.bits.end);
#pragma unroll
    for (const Bits key : keys) atomicAdd(own + (static_cast<std::uint32_t>(key >> shift) & mask) * p.copies, 1U);
  }
}

/// Finds where each digit starts in the output of every pass, in one read of the keys, and clears the look-back's
/// status words. Threads stride over the keys and count with shared-memory atomics. Where they fit, each lane has its
/// own copy of the counters, so that lanes never share a bank. After a block barrier, each block takes the exclusive
/// prefix sum of its own counts and adds it to `starts` with global atomics: a prefix sum is linear, so no block waits
/// for another. Reading the keys limits the speed.
template <class Bits>
__global__ __launch_bounds__(kHistogramThreads) void digit_histogram(HistogramParams<Bits> p) {
  constexpr int kWarps = kHistogramThreads / kWarpSize;
  constexpr int kWarpsOfPass = kDigits / kWarpSize;
  ptx::release_successor();
  auto* warp_totals = reinterpret_cast<std::uint32_t*>(ptx::shared_memory());
  std::uint32_t* counters = warp_totals + kWarps;
  const int bins = p.passes * kDigits;
  for (int i = 4 * thread_index(); i < bins * p.copies; i += 4 * kHistogramThreads) {
    *reinterpret_cast<uint4*>(counters + i) = uint4{};
  }
  __syncthreads();
  ptx::await_predecessor();

  const std::int64_t stride = std::int64_t{gridDim.x} * kHistogramThreads;
  const std::int64_t thread = std::int64_t{blockIdx.x} * kHistogramThreads + thread_index();
  std::uint32_t* own = counters + (lane_index() & (p.copies - 1));
  std::int64_t next = thread;
  for (; next + (kHistogramItems<Bits> - 1) * stride < p.count; next += kHistogramItems<Bits> * stride) {
    count_digits<true>(p, next, own);
  }
  for (; next < p.count; next += stride) count_digits<false>(p, next, own);
  for (std::int64_t i = thread; i < p.status_vectors; i += stride) p.statuses[i] = uint4{};

  for (int first_bin = 0; first_bin < bins; first_bin += kHistogramThreads) {
    __syncthreads();
    const int bin = first_bin + thread_index();
    std::uint32_t count = 0;
    for (int i = 0; i < p.copies && bin < bins; ++i) count += counters[bin * p.copies + ((bin + i) & (p.copies - 1))];
    std::uint32_t below = warp_inclusive_scan(count, Sum{});
    if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = below;
    __syncthreads();
    for (int warp = warp_index() / kWarpsOfPass * kWarpsOfPass; warp < warp_index(); ++warp) below += warp_totals[warp];
    if (bin < bins) atomicAdd(p.starts + bin, Offset{below - count});
  }
}

/// Chooses `copies` itself.
template <class Bits>
void launch_histogram(HistogramParams<Bits> p, const Queue& queue) {
  // A block counts in 32 bits.
  const std::int64_t most_blocks = std::max<std::int64_t>(queue.limits.multiprocessors, (p.count >> 31) + 1);
  const std::int64_t blocks = std::min((p.count + kHistogramThreads - 1) / kHistogramThreads, most_blocks);
  const auto bytes = [&](int copies) { return 4 * (kHistogramThreads / kWarpSize + p.passes * kDigits * copies); };
  // Copies pay only where a block has many more keys than counters.
  p.copies = kWarpSize;
  while (p.copies > 1 && (bytes(p.copies) > queue.limits.shared_bytes || p.count / blocks < 4 * kDigits * p.copies)) {
    p.copies /= 2;
  }
  launch("digit_histogram", digit_histogram<Bits>, {static_cast<unsigned>(blocks), kHistogramThreads, bytes(p.copies)},
         queue, p);
}

}  // namespace unspool::gpu::radix

#pragma GCC visibility pop
