#include "unspool/gpu/scan.h"

#include <algorithm>
#include <random>
#include <vector>

#include "benchmark.h"
#include "scan_peers.h"
#include "unspool/gpu/runtime/check.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/select.h"

namespace unspool::benchmark {
namespace {

constexpr int kLarge = 1 << 28;
constexpr int kMedium = 1 << 26;

void run_ours(ScanCase work, const ScanArrays& a, gpu::On on) {
  auto* out = static_cast<std::uint32_t*>(a.out);
  auto* floats = static_cast<float*>(a.out);
  const gpu::Segments segments{a.offsets, a.segments};
  switch (work) {
    case ScanCase::kExclusiveSum: return gpu::exclusive_scan(a.items, out, a.count, 0, {}, on);
    case ScanCase::kFloatSum: return gpu::inclusive_scan(a.floats, floats, a.count, {}, on);
    case ScanCase::kWideSum:
      return gpu::exclusive_scan(reinterpret_cast<const std::uint64_t*>(a.items), static_cast<std::uint64_t*>(a.out),
                                 a.count, 0, {}, on);
    case ScanCase::kReduce: return gpu::reduce(a.floats, floats, a.count, 0, {}, on);
    case ScanCase::kSegmentedScan: return gpu::segmented_inclusive_scan(a.floats, floats, a.count, segments, {}, on);
    case ScanCase::kSegmentedReduce: return gpu::segmented_reduce(a.floats, floats, a.count, segments, 0, {}, on);
    case ScanCase::kSelect: return gpu::select_flagged(a.items, a.flags, out, a.out_count, a.count, on);
    case ScanCase::kEncode:
      return gpu::run_length_encode(a.keys, a.out_keys, static_cast<std::int64_t*>(a.out), a.out_count, a.count, on);
    case ScanCase::kSumByKey:
      return gpu::reduce_by_key(a.keys, a.floats, a.out_keys, floats, a.out_count, a.count, {}, on);
  }
}

void compare(const std::string& name, ScanCase work, ScanArrays arrays, int count) {
  arrays.count = count;
  Row row{.work = name, .peer = work == ScanCase::kSegmentedScan ? "CUB, by key" : "CUB"};
  row.ours_scratch = gpu::scratch_bytes([&](gpu::On on) { run_ours(work, arrays, on); });
  gpu::check(run_cub_scan(work, arrays, nullptr, row.peer_scratch, nullptr), "size CUB's scratch");
  const auto scratch = gpu::Buffer::on_device(std::max(row.ours_scratch, row.peer_scratch));
  row.ours_us = time_us([&](cudaStream_t stream) { run_ours(work, arrays, {stream, scratch.data(), scratch.size()}); });
  row.peer_us = time_us([&](cudaStream_t stream) {
    gpu::check(run_cub_scan(work, arrays, scratch.data(), row.peer_scratch, stream), "run CUB");
  });
  report(row);
}

/// Fills the device array with copies of `values`.
template <class T>
const T* upload(std::vector<gpu::Buffer>& owner, const std::vector<T>& values, std::size_t copies = 1) {
  T* array = owner.emplace_back(gpu::Buffer::on_device(values.size() * copies * sizeof(T))).template as<T>();
  for (std::size_t i = 0; i < copies; ++i) {
    const T* from = i == 0 ? values.data() : array;
    gpu::check(cudaMemcpy(array + i * values.size(), from, values.size() * sizeof(T), cudaMemcpyDefault), "copy");
  }
  return array;
}

void run() {
  std::mt19937 random(1);
  std::vector<gpu::Buffer> owner;
  const auto draw = [&](auto shape) {
    std::vector<decltype(shape(0U))> values(1 << 22);
    for (auto& value : values) value = shape(static_cast<std::uint32_t>(random()));
    return upload(owner, values, kLarge / values.size());
  };
  ScanArrays a;
  a.items = draw([](std::uint32_t bits) { return bits; });
  a.floats = draw([](std::uint32_t bits) { return static_cast<float>(bits) * 0x1p-31F - 1; });
  a.flags = draw([](std::uint32_t bits) { return static_cast<std::uint8_t>(bits & 1); });
  a.out = owner.emplace_back(gpu::Buffer::on_device(kLarge * sizeof(float))).data();
  a.out_keys = owner.emplace_back(gpu::Buffer::on_device(kMedium * sizeof(float))).as<std::uint32_t>();
  a.out_count = owner.emplace_back(gpu::Buffer::on_device(sizeof(std::int64_t))).as<std::int64_t>();

  for (const int power : {28, 24, 20, 16, 10}) {
    compare("exclusive sum, u32, 2^" + std::to_string(power), ScanCase::kExclusiveSum, a, 1 << power);
  }
  compare("inclusive sum, f32, 2^28", ScanCase::kFloatSum, a, kLarge);
  compare("exclusive sum, u64, 2^27", ScanCase::kWideSum, a, kLarge / 2);
  compare("reduce, f32, 2^28", ScanCase::kReduce, a, kLarge);
  compare("select half by flags, u32, 2^28", ScanCase::kSelect, a, kLarge);

  for (const int mean : {8, 1000}) {
    std::vector<std::uint32_t> keys;
    std::vector<std::int64_t> offsets{0};
    keys.reserve(kMedium);
    while (offsets.back() < kMedium) {
      offsets.push_back(
          std::min<std::int64_t>(kMedium, offsets.back() + 1 + static_cast<int>(random() % (2 * mean - 1))));
      keys.resize(offsets.back(), offsets.size());
    }
    a.keys = upload(owner, keys);
    a.offsets = upload(owner, offsets);
    a.segments = static_cast<int>(offsets.size() - 1);
    const std::string shape = ", 2^26 in runs of " + std::to_string(mean);
    compare("segmented scan, f32" + shape, ScanCase::kSegmentedScan, a, kMedium);
    compare("segmented reduce, f32" + shape, ScanCase::kSegmentedReduce, a, kMedium);
    compare("run lengths, u32" + shape, ScanCase::kEncode, a, kMedium);
    compare("sum by key, f32" + shape, ScanCase::kSumByKey, a, kMedium);
  }
}

const Group kGroup("scan", run);

}  // namespace
}  // namespace unspool::benchmark
