#include <cub/device/device_segmented_radix_sort.cuh>
#include <cub/device/device_segmented_sort.cuh>

#include "segmented_sort_cub.h"
#include "unspool/gpu/runtime/check.h"

namespace unspool::benchmark {

void cub_segmented_radix_sort(void* scratch, std::size_t& bytes, const SegmentedPairs& pairs, cudaStream_t stream) {
  gpu::check(cub::DeviceSegmentedRadixSort::SortPairs(scratch, bytes, pairs.keys, pairs.sorted_keys, pairs.values,
                                                      pairs.sorted_values, pairs.count, pairs.segments, pairs.offsets,
                                                      pairs.offsets + 1, 0, 32, stream),
             "run CUB's segmented radix sort");
}

void cub_segmented_sort(void* scratch, std::size_t& bytes, const SegmentedPairs& pairs, cudaStream_t stream) {
  gpu::check(cub::DeviceSegmentedSort::StableSortPairs(scratch, bytes, pairs.keys, pairs.sorted_keys, pairs.values,
                                                       pairs.sorted_values, pairs.count, pairs.segments, pairs.offsets,
                                                       pairs.offsets + 1, stream),
             "run CUB's segmented sort");
}

}  // namespace unspool::benchmark
