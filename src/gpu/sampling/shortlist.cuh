#pragma once

#include "gpu/sampling/rules.cuh"

namespace unspool::gpu::sampling {

/// Shared memory in which a block finds the best few of many different keys, in order. It sets a bar that few keys
/// pass, and ranks those by counting. All threads call each function together, for at most kMaxChildren keys.
struct Shortlist {
  /// Up to this many keys, the bar comes from 32 columns of threads, and beyond it from single threads.
  static constexpr int kFew = 24;
  static constexpr int kRoom = kMaxChildren * Chunk::kEach;
  static_assert(kFew * kWarps * Chunk::kEach <= kRoom && kMaxChildren + kThreads <= kRoom);

  /// Leaves in the scratch the chunk's best keys that are at least `lowest`, and 0 where there are too few. Returns a
  /// value for `lowest` that is good for the row's other chunks.
  __device__ __forceinline__ Key pick(const Job& job, const Chunk& chunk, int wanted, Key lowest) {
    const Key own = chunk.best();
    leaders[thread_index()] = own;
    if (thread_index() == 0) count = 0;
    __syncthreads();
    set_bar(own, wanted);
    __syncthreads();
    const Key least = max(bar, lowest);
    if (own >= least) {
      const float least_value = value_of(least);
#pragma unroll
      for (int i = 0; i < Chunk::kEach; ++i) {
        if (chunk.values[i] < least_value) continue;
        const Key key = key_of(chunk.values[i], chunk.token(i));
        if (key >= least) offer(key);
      }
    }
    __syncthreads();
    rank_offers(wanted, row_keys(job) + chunk.first / kChunkTokens, chunk_count(job));
    return least;
  }

  /// Leaves in `leaders` the best accepted keys of several lists, and 0 where there are too few. Each list is in order,
  /// and key_at(list, rank) may be 0 at its end.
  template <class KeyAt, class Accept>
  __device__ __forceinline__ void merge(int lists, int length, int wanted, KeyAt key_at, Accept accept) {
    leaders[thread_index()] = 0;
    for (int start = 0; start < lists * length; start += kThreads) {
      const int i = start + thread_index();
      const Key key = i < lists * length ? key_at(i % lists, i / lists) : 0;
      if (thread_index() == 0) count = 0;
      __syncthreads();
      const bool passes = key > leaders[wanted - 1];
      if (passes && accept(key)) offer(key);
      if (leaders[thread_index()] != 0) offer(leaders[thread_index()]);
      // A round that holds a key of every list, and none that passes, is followed only by worse keys.
      if (__syncthreads_or(passes ? 1 : 0) == 0 && lists <= kThreads) return;
      rank_offers(wanted, leaders, 1);
      __syncthreads();
    }
  }

  /// The best keys of the row, from what pick() wrote for each chunk.
  __device__ __forceinline__ void merge_chunks(const Job& job, int wanted) {
    merge(
        chunk_count(job), wanted, wanted,
        [&](int chunk, int rank) { return ptx::load_coherent(row_keys(job) + rank * chunk_count(job) + chunk); },
        [](Key /*key*/) { return true; });
  }

  /// pick() passes two barriers before it writes `offers`, so they can take the place of the rules' marks.
  union {
    Marks marks;
    Key offers[kRoom];
  };
  Key leaders[kThreads];
  Key bar;
  int count;

 private:
  __device__ void offer(Key key) { offers[atomicAdd(&count, 1)] = key; }

  __device__ static int rank_among(Key key, const Key* keys, int size) {
    int rank = 0;
#pragma unroll 8
    for (int i = 0; i < size; ++i) rank += keys[i] > key ? 1 : 0;
    return rank;
  }

  /// The bar is the wanted-th best of the groups' best keys, so at least that many keys reach it.
  __device__ __forceinline__ void set_bar(Key own, int wanted) {
    if (wanted > kFew) {
      if (rank_among(own, leaders, kThreads) == wanted - 1) bar = own;
      return;
    }
    Key column = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) column = max(column, leaders[warp * kWarpSize + lane_index()]);
#pragma unroll
    for (int i = 0; i < kWarpSize / kWarps; ++i) {
      const Key key = value_of_lane(column, i * kWarps + warp_index());
      if (__popc(ptx::ballot(column > key)) == wanted - 1 && lane_index() == 0) bar = key;
    }
  }

  __device__ __forceinline__ void rank_offers(int wanted, Key* out, int stride) const {
    const int size = count;
    for (int i = thread_index(); i < size; i += kThreads) {
      const int rank = rank_among(offers[i], offers, size);
      if (rank < wanted) out[rank * stride] = offers[i];
    }
    if (thread_index() >= size && thread_index() < wanted) out[thread_index() * stride] = 0;
  }
};

}  // namespace unspool::gpu::sampling
