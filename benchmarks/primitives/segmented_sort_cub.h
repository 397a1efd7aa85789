#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace unspool::benchmark {

struct SegmentedPairs {
  const std::uint32_t* keys;
  std::uint32_t* sorted_keys;
  const std::uint32_t* values;
  std::uint32_t* sorted_values;
  int count;
  const int* offsets;
  int segments;
};

/// With null scratch, these only set `bytes`.
void cub_segmented_radix_sort(void* scratch, std::size_t& bytes, const SegmentedPairs& pairs, cudaStream_t stream);
/// It waits for the GPU, so it cannot be captured in a graph.
void cub_segmented_sort(void* scratch, std::size_t& bytes, const SegmentedPairs& pairs, cudaStream_t stream);

}  // namespace unspool::benchmark
