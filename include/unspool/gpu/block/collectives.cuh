#pragma once

// All threads of a one-dimensional block call each function together. Scratch is shared memory, and needs a barrier
// before it is used again. T and `combine` are as for a warp.

#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::gpu {

/// Reduces in a fixed order, and gives every thread the result.
template <int kWarps, class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine, T (&scratch)[kWarps]) {
  value = warp_reduce(value, combine);
  if (lane_index() == 0) scratch[warp_index()] = value;
  __syncthreads();
  value = scratch[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) value = combine(value, scratch[warp]);
  return value;
}

template <class T>
struct Scanned {
  /// Up to and including this thread's value.
  T inclusive;
  T total;
};

template <int kWarps, class T, class Combine>
__device__ __forceinline__ Scanned<T> block_scan(T value, Combine combine, T (&scratch)[kWarps]) {
  value = warp_inclusive_scan(value, combine);
  if (lane_index() == kWarpSize - 1) scratch[warp_index()] = value;
  __syncthreads();
  T total = scratch[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) {
    if (warp == warp_index()) value = combine(total, value);
    total = combine(total, scratch[warp]);
  }
  return {value, total};
}

template <class T>
struct ScannedBefore {
  /// The initial value and the values before this thread's.
  T exclusive;
  /// The initial value and all values.
  T total;
};

template <int kWarps, class T, class Combine>
__device__ __forceinline__ ScannedBefore<T> block_exclusive_scan(T value, T initial, Combine combine,
                                                                 T (&scratch)[kWarps]) {
  value = warp_inclusive_scan(value, combine);
  if (lane_index() == kWarpSize - 1) scratch[warp_index()] = value;
  const T below = value_below(value);
  __syncthreads();
  T before = initial;
  T total = initial;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp == warp_index()) before = total;
    total = combine(total, scratch[warp]);
  }
  return {lane_index() == 0 ? before : combine(before, below), total};
}

/// True in the last of `blocks` blocks to get here, which may then read with ptx::load_coherent() what the others
/// wrote before. `arrivals` is global memory that starts at 0, and is left at 0.
__device__ __forceinline__ bool arrive_last(int* arrivals, int blocks) {
  __syncthreads();
  const bool last = thread_index() == 0 && ptx::count_arrival(arrivals, blocks);
  return __syncthreads_or(last ? 1 : 0) != 0;
}

}  // namespace unspool::gpu
