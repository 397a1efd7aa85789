#pragma once

// CUB's sorts behind plain functions. Without scratch each only gives the bytes that it needs.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace unspool::benchmark {

template <class Key>
struct SortCase {
  const Key* keys;
  Key* sorted_keys;
  /// Null for keys alone.
  const std::uint32_t* values;
  std::uint32_t* sorted_values;
  int count;
};

struct Less {
  __host__ __device__ bool operator()(std::uint32_t left, std::uint32_t right) const { return left < right; }
};

template <class Key>
std::size_t cub_radix_sort(const SortCase<Key>& work, void* scratch, std::size_t bytes, cudaStream_t stream);
std::size_t cub_merge_sort(const SortCase<std::uint32_t>& work, void* scratch, std::size_t bytes, cudaStream_t stream);

}  // namespace unspool::benchmark
