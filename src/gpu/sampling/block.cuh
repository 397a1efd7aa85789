#pragma once

// A block's place in the grid of chunks and rows, and how it hands its results to the row's last block.

#include <algorithm>

#include "gpu/sampling/kernels.h"
#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/ptx/occupancy.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::gpu::sampling {

inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarpSize;

/// On one multiprocessor.
inline constexpr int kResidentBlocks = 4;
/// For __launch_bounds__. Code for other cards needs more registers than that leaves it.
inline constexpr int kLeastBlocks = ptx::kForHopper ? kResidentBlocks : 2;

/// For a kernel whose blocks take several chunks each: no more than the card runs at once.
inline int blocks_to_fill(const Queue& queue, const Job& job) {
  const int chunks = chunks_of(job.logits.shape.vocabulary);
  const int room =
      std::max(1, kResidentBlocks * queue.limits.multiprocessors / static_cast<int>(job.logits.shape.rows));
  const int each = (chunks + room - 1) / room;
  return (chunks + each - 1) / each;
}

template <class Shared>
void launch_on_rows(const char* name, void (*kernel)(Job), int row_blocks, const Queue& queue, const Job& job) {
  launch(name, kernel, {dim3(row_blocks, static_cast<unsigned>(job.logits.shape.rows)), kThreads, sizeof(Shared)},
         queue, job);
}

__device__ __forceinline__ int row_index() { return static_cast<int>(blockIdx.y); }
__device__ __forceinline__ int block_in_row() { return static_cast<int>(blockIdx.x); }
__device__ __forceinline__ int row_blocks() { return static_cast<int>(gridDim.x); }
__device__ __forceinline__ int chunk_count(const Job& job) { return chunks_of(job.logits.shape.vocabulary); }

/// In place of a range loop, which nvcc unrolls too late to keep the array in registers.
template <class T, int kCount, class Function>
__device__ __forceinline__ void for_each(T (&items)[kCount], Function function) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) function(items[i]);  // NOLINT(modernize-loop-convert)
}

template <class Shared>
__device__ __forceinline__ Shared& shared_as() {
  return *reinterpret_cast<Shared*>(ptx::shared_memory());
}

/// Begins every kernel, which may read Job::words too before it calls ptx::await_predecessor().
__device__ __forceinline__ Row read_row(const Job& job) {
  if (job.rows_are_fresh) ptx::await_predecessor();
  ptx::release_successor();
  return job.rows[row_index()];
}

template <class T>
__device__ __forceinline__ const T& in_words(const Job& job, int first) {
  return *reinterpret_cast<const T*>(job.words + first);
}

__device__ __forceinline__ RowState& row_state(const Job& job) { return job.scratch.states[row_index()]; }

__device__ __forceinline__ unsigned long long* row_keys(const Job& job) {
  return job.scratch.keys + std::int64_t{row_index()} * job.scratch.key_stride;
}

/// ptx::load_coherent() for a struct.
template <class T>
__device__ __forceinline__ T load_whole(const T& from) {
  static_assert(alignof(T) == sizeof(uint4));
  constexpr int kPieces = sizeof(T) / sizeof(uint4);
  uint4 pieces[kPieces];
#pragma unroll
  for (int i = 0; i < kPieces; ++i) pieces[i] = ptx::load_coherent(reinterpret_cast<const uint4*>(&from) + i);
  T value;
  memcpy(static_cast<void*>(&value), pieces, sizeof(T));
  return value;
}

/// The result of a chunk, or of a block.
template <class T>
__device__ __forceinline__ T& partial(const Job& job, int index) {
  static_assert(sizeof(T) <= 2 * sizeof(uint4));
  return *reinterpret_cast<T*>(job.scratch.partials + 2 * (std::int64_t{row_index()} * chunk_count(job) + index));
}

/// A warp merges the row's partials in a fixed order. T{} is neutral.
template <class T>
__device__ __forceinline__ T merge_partials(const Job& job, int count) {
  T merged;
#pragma unroll 1
  for (int first = lane_index(); first < count; first += 2 * kWarpSize) {
    const T one = load_whole(partial<T>(job, first));
    T other;
    if (first + kWarpSize < count) other = load_whole(partial<T>(job, first + kWarpSize));
    merged = merged.with(one.with(other));
  }
  return merged.across_warp();
}

/// One warp merges the results of the block's warps, once a barrier has passed since they were written.
template <class T>
__device__ __forceinline__ void publish_partial(const Job& job, int index, const T (&of_warps)[kWarps]) {
  T own;
  if (lane_index() < kWarps) own = of_warps[lane_index()];
  own = own.across_warp();
  if (lane_index() == 0) partial<T>(job, index) = own;
}

__device__ __forceinline__ int* row_arrivals(const Job& job) { return job.scratch.arrivals + 2 * row_index(); }

__device__ __forceinline__ bool block_finishes_row(const Job& job) {
  if (row_blocks() > 1) return arrive_last(row_arrivals(job), row_blocks());
  __syncthreads();
  return true;
}

/// One thread gives a row its answer.
__device__ __forceinline__ void report(const Job& job, const Row& row, int token, float logprob) {
  if (row.slot != kNone) job.slots.tokens[row.slot] = max(token, 0);
  job.results.tokens[row.result] = token;
  if (job.results.logprobs != nullptr) job.results.logprobs[row.result] = logprob;
}

}  // namespace unspool::gpu::sampling
