#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "sort_peer.h"
#include "unspool/gpu/runtime/check.h"

namespace unspool::benchmark {

template <class Key>
std::size_t cub_radix_sort(const SortCase<Key>& work, void* scratch, std::size_t bytes, cudaStream_t stream) {
  constexpr int kBits = 8 * sizeof(Key);
  gpu::check(
      work.values == nullptr
          ? cub::DeviceRadixSort::SortKeys(scratch, bytes, work.keys, work.sorted_keys, work.count, 0, kBits, stream)
          : cub::DeviceRadixSort::SortPairs(scratch, bytes, work.keys, work.sorted_keys, work.values,
                                            work.sorted_values, work.count, 0, kBits, stream),
      "run CUB's radix sort");
  return bytes;
}

template std::size_t cub_radix_sort(const SortCase<std::uint32_t>&, void*, std::size_t, cudaStream_t);
template std::size_t cub_radix_sort(const SortCase<std::uint64_t>&, void*, std::size_t, cudaStream_t);
template std::size_t cub_radix_sort(const SortCase<float>&, void*, std::size_t, cudaStream_t);

std::size_t cub_merge_sort(const SortCase<std::uint32_t>& work, void* scratch, std::size_t bytes, cudaStream_t stream) {
  gpu::check(
      work.values == nullptr
          ? cub::DeviceMergeSort::SortKeysCopy(scratch, bytes, work.keys, work.sorted_keys, work.count, Less{}, stream)
          : cub::DeviceMergeSort::SortPairsCopy(scratch, bytes, work.keys, work.values, work.sorted_keys,
                                                work.sorted_values, work.count, Less{}, stream),
      "run CUB's merge sort");
  return bytes;
}

}  // namespace unspool::benchmark
