// Radix sort and merge sort beside CUB's, on the same random keys.

#include "unspool/gpu/sort.cuh"

#include <string>

#include "benchmark.h"
#include "sort_peer.h"

namespace unspool::benchmark {
namespace {

/// Integers are uniform over their range, and floats from -1 to 1.
template <class Key>
__global__ void fill_random(Key* keys, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  std::uint64_t bits = (i + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  bits ^= bits >> 31;
  if (i >= count) return;
  if constexpr (std::is_floating_point_v<Key>) {
    keys[i] = static_cast<Key>(static_cast<std::int64_t>(bits)) * 0x1p-63F;
  } else {
    keys[i] = static_cast<Key>(bits);
  }
}

template <class Key, class Ours, class Peer>
void compare(const std::string& name, int count, bool pairs, Ours ours, Peer peer) {
  const gpu::Buffer keys = gpu::Buffer::on_device(sizeof(Key) * 2 * count);
  const gpu::Buffer values = gpu::Buffer::on_device(sizeof(std::uint32_t) * 2 * count);
  fill_random<<<(count + 255) / 256, 256>>>(keys.as<Key>(), count);
  fill_random<<<(count + 255) / 256, 256>>>(values.as<std::uint32_t>(), count);
  const SortCase<Key> work{keys.as<Key>(), keys.as<Key>() + count, pairs ? values.as<std::uint32_t>() : nullptr,
                           values.as<std::uint32_t>() + count, count};
  Row row;
  row.work = name + (pairs ? " pairs, " : " keys, ") + std::to_string(count);
  row.peer = "CUB";
  row.ours_scratch = gpu::scratch_bytes([&](gpu::On on) { ours(work, on); });
  row.peer_scratch = peer(work, nullptr, 0, nullptr);
  const gpu::Buffer scratch = gpu::Buffer::on_device(std::max(row.ours_scratch, row.peer_scratch));
  row.ours_us = time_us([&](cudaStream_t stream) { ours(work, gpu::On(stream, scratch.data(), scratch.size())); });
  row.peer_us = time_us([&](cudaStream_t stream) { peer(work, scratch.data(), scratch.size(), stream); });
  report(row);
}

template <class Key>
void compare_radix(const std::string& type, int count, bool pairs) {
  const auto ours = [](const SortCase<Key>& work, gpu::On on) {
    if (work.values == nullptr) return gpu::sort_keys(work.keys, work.sorted_keys, work.count, {}, on);
    gpu::sort_pairs(work.keys, work.sorted_keys, work.values, work.sorted_values, work.count, {}, on);
  };
  compare<Key>("sort " + type, count, pairs, ours, cub_radix_sort<Key>);
}

void compare_merge(int count, bool pairs) {
  const auto ours = [](const SortCase<std::uint32_t>& work, gpu::On on) {
    if (work.values == nullptr) return gpu::merge_sort_keys(work.keys, work.sorted_keys, work.count, Less{}, on);
    gpu::merge_sort_pairs(work.keys, work.sorted_keys, work.values, work.sorted_values, work.count, Less{}, on);
  };
  compare<std::uint32_t>("merge sort u32", count, pairs, ours, cub_merge_sort);
}

void run() {
  for (const bool pairs : {false, true}) {
    for (const int count : {2'330, 23'330, 102'500}) compare_radix<float>("f32", count, pairs);
    for (const int count : {1 << 20, 1 << 24, 1 << 28}) compare_radix<std::uint32_t>("u32", count, pairs);
    compare_radix<std::uint64_t>("u64", 1 << 24, pairs);
  }
}

void run_merges() {
  for (const bool pairs : {false, true}) {
    for (const int count : {102'500, 1 << 24, 1 << 28}) compare_merge(count, pairs);
  }
}

const Group kRadix("sort", run);
const Group kMerge("merge_sort", run_merges);

}  // namespace
}  // namespace unspool::benchmark
