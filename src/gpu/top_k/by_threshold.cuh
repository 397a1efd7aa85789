#pragma once

// Top-k for a large k or 64-bit values. A radix select finds each row's threshold, 11 bits a pass. The k values that
// reach it are then gathered in the order of their columns, for the segmented sort. In all three kernels blockIdx.x
// strides over the rows, blockIdx.y is a slice, and each warp of the slices has a range of the row's columns.

#include "gpu/top_k/shortlist.cuh"
#include "unspool/gpu/device/radix_key.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::selection {

inline constexpr int kBinBits = 11;
inline constexpr int kBins = 1 << kBinBits;

/// What is known of a row's k-th best value. It starts as zeros.
struct Threshold {
  /// Its ordered bits, of which `mask` has those that are known.
  std::uint64_t bits;
  std::uint64_t mask;
  /// The values that are better in those bits.
  int better;
  /// Whether all that are equal in those bits belong to the k.
  int settled;
  int arrivals;
};

struct Tally {
  int better;
  int equal;
};

template <class Bits>
struct ThresholdParams {
  const Bits* values;
  RadixKey<Bits> order;
  std::int64_t rows;
  std::int64_t row_stride;
  int columns;
  int k;
  int slices;
  /// A multiple of 32.
  unsigned warp_columns;
  /// The lowest bit of this pass's digit.
  int shift;
  Threshold* thresholds;
  /// [rows, kBins] zeros, unless a row is one slice.
  int* histograms;
  /// [rows, slices, kWarps].
  Tally* tallies;
  Bits* gathered_values;
  std::int32_t* gathered_indices;
  std::int64_t* offsets;
};

__device__ __forceinline__ int warp_in_row() { return static_cast<int>(blockIdx.y) * kWarps + warp_index(); }

/// The whole warp calls visit(real, column, value) for each 32 columns of its range, in order.
template <class Bits, class Visit>
__device__ __forceinline__ void for_each_value(const ThresholdParams<Bits>& p, std::int64_t row, Visit visit) {
  constexpr int kInFlight = 8;
  const Bits* values = p.values + row * p.row_stride;
  const unsigned begin = warp_in_row() * p.warp_columns;
  const unsigned end = min(begin + p.warp_columns, static_cast<unsigned>(p.columns));
#pragma unroll 1
  for (unsigned first = begin; first < end; first += kInFlight * kWarpSize) {
    const unsigned own = first + lane_index();
    Bits loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) loaded[i] = ptx::load_input(values + min(own + i * kWarpSize, end - 1));
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) visit(own + i * kWarpSize < end, own + i * kWarpSize, loaded[i]);
  }
}

struct NarrowingMemory {
  int histogram[kBins];
  int warp_totals[kWarps];
};

/// One pass of the radix select: learns another digit of each threshold that is not settled. A block counts the digits
/// of its values that agree with the known bits, by shared-memory atomics between block barriers. The slices add their
/// counts by global atomics, and the last to finish scans the bins. Reading the values limits the speed.
template <class Bits>
__global__ void __launch_bounds__(kThreads) narrow_thresholds(const ThresholdParams<Bits> p) {
  constexpr int kOwnBins = kBins / kThreads;
  auto& memory = *reinterpret_cast<NarrowingMemory*>(ptx::shared_memory());
  ptx::release_successor();
  ptx::await_predecessor();
  for (std::int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    Threshold& threshold = p.thresholds[row];
    if (threshold.settled != 0) continue;
    const auto bits = static_cast<Bits>(threshold.bits);
    const auto mask = static_cast<Bits>(threshold.mask);
    const int wanted = p.k - threshold.better;
    for (int bin = thread_index(); bin < kBins; bin += kThreads) memory.histogram[bin] = 0;
    __syncthreads();
    for_each_value(p, row, [&](bool real, unsigned /*column*/, Bits value) {
      const Bits key = p.order.ordered(value);
      if (real && (key & mask) == bits) atomicAdd(&memory.histogram[key >> p.shift & (kBins - 1)], 1);
    });
    __syncthreads();
    if (p.slices > 1) {
      int* totals = p.histograms + row * kBins;
      for (int bin = thread_index(); bin < kBins; bin += kThreads) {
        if (memory.histogram[bin] != 0) atomicAdd(totals + bin, memory.histogram[bin]);
      }
      if (!arrive_last(&threshold.arrivals, p.slices)) continue;
#pragma unroll
      for (int i = 0; i < kOwnBins; ++i)
        memory.histogram[i * kThreads + thread_index()] = ptx::load_coherent(totals + i * kThreads + thread_index());
      for (int bin = thread_index(); bin < kBins; bin += kThreads) totals[bin] = 0;
      __syncthreads();
    }

    int counts[kOwnBins];
    int total = 0;
#pragma unroll
    for (int i = 0; i < kOwnBins; ++i) total += counts[i] = memory.histogram[thread_index() * kOwnBins + i];
    int before = block_scan(total, Sum{}, memory.warp_totals).inclusive - total;
#pragma unroll
    for (int i = 0; i < kOwnBins; before += counts[i++]) {
      if (before >= wanted || before + counts[i] < wanted) continue;
      threshold.bits = bits | static_cast<std::uint64_t>(thread_index() * kOwnBins + i) << p.shift;
      threshold.mask = ~std::uint64_t{0} << p.shift;
      threshold.better = p.k - wanted + before;
      threshold.settled = before + counts[i] == wanted ? 1 : 0;
    }
  }
}

/// Counts the values in each warp's range that are better than the threshold, and those that are equal to it. Warps do
/// not communicate. Reading the values limits the speed.
template <class Bits>
__global__ void __launch_bounds__(kThreads) tally_ranges(const ThresholdParams<Bits> p) {
  ptx::release_successor();
  ptx::await_predecessor();
  for (std::int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const auto bits = static_cast<Bits>(p.thresholds[row].bits);
    const auto mask = static_cast<Bits>(p.thresholds[row].mask);
    Tally tally{};
    for_each_value(p, row, [&](bool real, unsigned /*column*/, Bits value) {
      const Bits key = p.order.ordered(value) & mask;
      tally.better += real && key < bits ? 1 : 0;
      tally.equal += real && key == bits ? 1 : 0;
    });
    tally = {warp_reduce(tally.better, Sum{}), warp_reduce(tally.equal, Sum{})};
    if (lane_index() == 0) p.tallies[row * p.slices * kWarps + warp_in_row()] = tally;
  }
}

/// Writes each row's better values, then as many equal ones as make k, and the segment's offsets. A warp adds up the
/// tallies before its own, and places its values by ballots. Warps do not communicate. Reading the values limits the
/// speed.
template <class Bits>
__global__ void __launch_bounds__(kThreads) gather_best(const ThresholdParams<Bits> p) {
  const std::uint32_t lower_lanes = (1U << lane_index()) - 1;
  ptx::await_predecessor();
  for (std::int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    const auto bits = static_cast<Bits>(p.thresholds[row].bits);
    const auto mask = static_cast<Bits>(p.thresholds[row].mask);
    if (warp_in_row() == 0 && lane_index() == 0) {
      if (row == 0) p.offsets[0] = 0;
      p.offsets[row + 1] = (row + 1) * p.k;
    }
    Tally next{};
    for (int warp = lane_index(); warp < warp_in_row(); warp += kWarpSize) {
      const Tally tally = p.tallies[row * p.slices * kWarps + warp];
      next = {next.better + tally.better, next.equal + tally.equal};
    }
    next = {warp_reduce(next.better, Sum{}), p.thresholds[row].better + warp_reduce(next.equal, Sum{})};
    Bits* values = p.gathered_values + row * p.k;
    std::int32_t* indices = p.gathered_indices + row * p.k;
    for_each_value(p, row, [&](bool real, unsigned column, Bits value) {
      const Bits key = p.order.ordered(value) & mask;
      const std::uint32_t better = ptx::ballot(real && key < bits);
      const std::uint32_t equal = ptx::ballot(real && key == bits);
      if ((better | equal) == 0) return;
      const int place =
          key < bits ? next.better + __popc(better & lower_lanes) : next.equal + __popc(equal & lower_lanes);
      if (real && key <= bits && place < p.k) {
        values[place] = value;
        indices[place] = static_cast<std::int32_t>(column);
      }
      next = {next.better + __popc(better), next.equal + __popc(equal)};
    });
  }
}

}  // namespace unspool::gpu::selection

#pragma GCC visibility pop
