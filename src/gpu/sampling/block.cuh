#pragma once

// A block's place in the grid of chunks and rows, and how it hands its results to the row's last block.

#include "gpu/sampling/kernels.h"
#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/ptx/occupancy.h"
#include "unspool/gpu/runtime/launch.h"

namespace unspool::gpu::sampling {

inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * kWarpSize;

template <class Shared>
void launch_on_chunks(const char* name, void (*kernel)(Job), const Queue& queue, const Job& job) {
  const dim3 blocks(chunks_of(job.logits.shape.vocabulary), static_cast<unsigned>(job.logits.shape.rows));
  launch(name, kernel, {blocks, kThreads, sizeof(Shared)}, queue, job);
}

__device__ __forceinline__ int row_index() { return static_cast<int>(blockIdx.y); }
__device__ __forceinline__ int chunk_index() { return static_cast<int>(blockIdx.x); }
__device__ __forceinline__ int chunk_count() { return static_cast<int>(gridDim.x); }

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

/// Begins every kernel. It reads the block's row as early as it may, and waits for the kernel before.
__device__ __forceinline__ Row enter(const Job& job) {
  if (job.rows_are_fresh) ptx::await_predecessor();
  ptx::release_successor();
  const Row row = job.rows[row_index()];
  ptx::await_predecessor();
  return row;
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

template <class T>
__device__ __forceinline__ T& partial(const Job& job, int chunk) {
  static_assert(sizeof(T) <= 2 * sizeof(uint4));
  return *reinterpret_cast<T*>(job.scratch.partials + 2 * (std::int64_t{row_index()} * chunk_count() + chunk));
}

/// Gives each lane of a warp its share of the row's partials, merged in a fixed order. T{} is neutral.
template <class T>
__device__ __forceinline__ T lane_partials(const Job& job) {
  T merged;
  for (int chunk = lane_index(); chunk < chunk_count(); chunk += kWarpSize) {
    merged = merged.with(load_whole(partial<T>(job, chunk)));
  }
  return merged;
}

/// One warp merges the results of the block's warps, once a barrier has passed since they were written.
template <class T>
__device__ __forceinline__ void publish_partial(const Job& job, const T (&of_warps)[kWarps]) {
  T own;
  if (lane_index() < kWarps) own = of_warps[lane_index()];
  own = own.across_warp();
  if (lane_index() == 0) partial<T>(job, chunk_index()) = own;
}

__device__ __forceinline__ bool block_finishes_row(const Job& job) {
  return arrive_last(job.scratch.arrivals + 2 * row_index(), chunk_count());
}

/// One thread gives a row its answer.
__device__ __forceinline__ void report(const Job& job, const Row& row, int token, float logprob) {
  if (row.slot != kNone) job.slots.tokens[row.slot] = max(token, 0);
  job.results.tokens[row.result] = token;
  if (job.results.logprobs != nullptr) job.results.logprobs[row.result] = logprob;
}

}  // namespace unspool::gpu::sampling
