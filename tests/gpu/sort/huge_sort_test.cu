// Counts at the ends of 32 bits. The keys are made and checked on the device.

#include "gpu/sort/sort_fixture.h"
#include "unspool/gpu/sort.cuh"

namespace unspool::test {
namespace {

using Count = unsigned long long;

struct Bytes {
  std::uint8_t* keys;
  std::uint8_t* values;
  std::int64_t count;
  /// For checking: how often each key occurs, then how many pairs are out of order or torn apart.
  Count* tallies;
  /// Keys are masked with this.
  std::uint8_t mask;
};

constexpr int kBlocks = kOnHarness ? 2 : 2048;
constexpr int kThreads = 256;
constexpr std::int64_t kStride = std::int64_t{kBlocks} * kThreads;

__device__ std::uint8_t value_of(std::uint8_t key) { return static_cast<std::uint8_t>(key * 7 + 1); }

__global__ void fill(Bytes p) {
  gpu::ptx::await_predecessor();
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < p.count; i += kStride) {
    p.keys[i] = (static_cast<Count>(i) * 0x9e3779b97f4a7c15 >> 56) & p.mask;
    p.values[i] = value_of(p.keys[i]);
  }
}

__global__ void tally(Bytes p) {
  auto* counts = reinterpret_cast<unsigned*>(gpu::ptx::shared_memory());
  counts[threadIdx.x] = 0;
  __syncthreads();
  gpu::ptx::await_predecessor();
  Count wrong = 0;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < p.count; i += kStride) {
    atomicAdd(counts + p.keys[i], 1U);
    if ((i > 0 && p.keys[i - 1] > p.keys[i]) || (p.values != nullptr && p.values[i] != value_of(p.keys[i]))) ++wrong;
  }
  __syncthreads();
  atomicAdd(p.tallies + threadIdx.x, Count{counts[threadIdx.x]});
  atomicAdd(p.tallies + kThreads, wrong);
}

struct Smaller {
  __device__ bool operator()(std::uint8_t left, std::uint8_t right) const { return left < right; }
};

enum class Method : std::uint8_t { kRadixKeys, kRadixPairs, kMergeKeys };

class HugeSort : public KernelTest {
 protected:
  std::vector<Count> tallies(Bytes bytes) {
    bytes.tallies = upload(std::vector<Count>(kThreads + 1));
    gpu::launch("tally", tally, {kBlocks, kThreads, sizeof(unsigned) * kThreads}, queue, bytes);
    return download(bytes.tallies, kThreads + 1);
  }

  void check(std::int64_t count, Method method, std::uint8_t mask = 0xff) {
    if (kOnHarness) count >>= 20;
    if (!kOnHarness && gpu::free_memory(gpu::open_device(0)) < static_cast<std::size_t>(6 * count)) {
      GTEST_SKIP() << "needs " << 6 * count << " bytes of GPU memory";
    }
    const gpu::Buffer memory = gpu::Buffer::on_device(4 * count);
    auto* all = memory.as<std::uint8_t>();
    const Bytes input{all, all + count, count, nullptr, mask};
    const Bytes output{all + 2 * count, method == Method::kRadixPairs ? all + 3 * count : nullptr, count, nullptr,
                       mask};
    gpu::check(cudaMemsetAsync(output.keys, 0x5a, 2 * count, queue.stream), "fill the outputs");
    gpu::launch("fill", fill, {kBlocks, kThreads}, queue, input);
    if (method == Method::kRadixKeys) {
      gpu::sort_keys(input.keys, output.keys, count, {}, queue.stream);
    } else if (method == Method::kRadixPairs) {
      gpu::sort_pairs(input.keys, output.keys, input.values, output.values, count, {}, queue.stream);
    } else {
      gpu::merge_sort_keys(input.keys, output.keys, count, Smaller{}, queue.stream);
    }
    std::vector<Count> expected = tallies(input);
    EXPECT_EQ(expected.back() > 0, mask != 0);
    expected.back() = 0;
    EXPECT_EQ(tallies(output), expected) << count;
  }
};

constexpr std::int64_t kTwoTo32 = std::int64_t{1} << 32;

TEST_F(HugeSort, RadixSortsBytes) {
  for (const std::int64_t count : {kTwoTo32 / 2 - 1, kTwoTo32 - 42, kTwoTo32}) check(count, Method::kRadixKeys);
}

TEST_F(HugeSort, RadixSortsMoreEqualKeysThan32BitsCount) { check(kTwoTo32 + 12'345, Method::kRadixKeys, 0); }

TEST_F(HugeSort, RadixSortsPairs) { check(kTwoTo32 + 12'345, Method::kRadixPairs); }

TEST_F(HugeSort, MergeSortsBytes) { check(kTwoTo32 + 12'345, Method::kMergeKeys); }

}  // namespace
}  // namespace unspool::test
