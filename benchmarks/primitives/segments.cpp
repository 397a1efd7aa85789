// Segmented sort beside CUB, and top-k, whose peer is timed by benchmarks/torch_top_k.py.

#include <algorithm>
#include <chrono>
#include <random>
#include <vector>

#include "calls.h"
#include "segmented_sort_cub.h"
#include "unspool/gpu/segmented_sort.h"
#include "unspool/gpu/top_k.h"

namespace unspool::benchmark {
namespace {

using gpu::Buffer;

/// For work that cannot be captured: the best of five, by the host's clock.
template <class Calls>
double host_time_us(Calls calls) {
  std::vector<double> times;
  for (int round = 0; round < 5; ++round) {
    const auto start = std::chrono::steady_clock::now();
    calls();
    gpu::check(cudaDeviceSynchronize(), "finish its work");
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  return std::ranges::min(times);
}

void sort_segments(const std::string& name, const std::vector<int>& lengths) {
  std::vector<int> offsets{0};
  for (const int length : lengths) offsets.push_back(offsets.back() + length);
  std::vector<std::uint32_t> words(offsets.back());
  std::ranges::generate(words, std::mt19937(1));
  const Buffer arrays[] = {upload(words), Buffer::on_device(4 * words.size()), upload(words),
                           Buffer::on_device(4 * words.size()), upload(offsets)};
  const SegmentedPairs p{arrays[0].as<std::uint32_t>(),
                         arrays[1].as<std::uint32_t>(),
                         arrays[2].as<std::uint32_t>(),
                         arrays[3].as<std::uint32_t>(),
                         offsets.back(),
                         arrays[4].as<int>(),
                         static_cast<int>(lengths.size())};
  Row row = time_ours("segmented sort, u32 pairs, " + name, [&](gpu::On on) {
    gpu::segmented_sort_pairs(p.keys, p.sorted_keys, p.values, p.sorted_values, p.count, {p.offsets, p.segments}, {},
                              on);
  });

  std::size_t radix_bytes = 0;
  std::size_t bytes = 0;
  cub_segmented_radix_sort(nullptr, radix_bytes, p, nullptr);
  cub_segmented_sort(nullptr, bytes, p, nullptr);
  const Buffer scratch = Buffer::on_device(std::max(radix_bytes, bytes));
  const double radix_us =
      time_us([&](cudaStream_t stream) { cub_segmented_radix_sort(scratch.data(), radix_bytes, p, stream); });
  const double us = host_time_us([&] { cub_segmented_sort(scratch.data(), bytes, p, nullptr); });
  row.peer = radix_us < us ? "CUB radix" : "CUB segmented";
  row.peer_us = std::min(radix_us, us);
  row.peer_scratch = radix_us < us ? radix_bytes : bytes;
  report(row);
}

void segmented_sorts() {
  const std::pair<int, int> shapes[] = {{1, 151936},  {64, 151936},   {32768, 1000},  {1 << 20, 32},
                                        {1 << 21, 4}, {1 << 16, 256}, {1 << 16, 300}, {2048, 5000}};
  for (const auto& [segments, length] : shapes) {
    sort_segments(std::to_string(segments) + " x " + std::to_string(length), std::vector(segments, length));
  }
  std::mt19937 random(2);
  std::vector<int> lengths(4096);
  for (int& length : lengths) length = static_cast<int>(random() % (1U << random() % 17));
  sort_segments("4096 mixed", lengths);
}

void top_ks() {
  const gpu::TopKShape shapes[] = {{1, 151936, 50},     {64, 151936, 50},  {64, 151936, 1024}, {64, 151936, 2048},
                                   {64, 151936, 16384}, {1, 151936, 2048}, {16384, 256, 8}};
  for (const gpu::TopKShape& shape : shapes) {
    std::vector<float> values(shape.rows * shape.columns);
    std::ranges::generate(values, [random = std::mt19937(3), normal = std::normal_distribution<float>()]() mutable {
      return normal(random);
    });
    const Buffer input = upload(values);
    const Buffer best = Buffer::on_device(4 * shape.rows * shape.k);
    const Buffer columns = Buffer::on_device(best.size());
    const std::string work = "top-" + std::to_string(shape.k) + " of f32, " + std::to_string(shape.rows) + " x " +
                             std::to_string(shape.columns);
    report(time_ours(work, [&](gpu::On on) {
      gpu::top_k(input.as<float>(), best.as<float>(), columns.as<std::int32_t>(), shape, gpu::Top::kLargest, on);
    }));
  }
}

const Group kSegmentedSort("segmented_sort", segmented_sorts);
const Group kTopK("top_k", top_ks);

}  // namespace
}  // namespace unspool::benchmark
