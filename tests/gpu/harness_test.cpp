// The harness must notice the faults that it is there to catch, so each kernel here can be run with one planted.

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/runtime/launch.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::gpu {
namespace {

constexpr int kThreads = 64;
constexpr int kChunk = sizeof(uint4);

enum class Fault { kNone, kNoBarrier, kNoCopyWait, kGlobalOverrun, kSharedOverrun, kDivergentBarrier, kNoAwait };

struct ReverseParams {
  const uint4* input;
  uint4* output;
  Fault fault;
};

__global__ void reverse(ReverseParams p) {
  if (p.fault != Fault::kNoAwait) ptx::await_predecessor();
  auto* staged = reinterpret_cast<uint4*>(ptx::shared_memory());
  const int own = thread_index();
  ptx::copy_async(ptx::shared_base() + own * kChunk, p.input + own);
  ptx::commit_copies();
  if (p.fault != Fault::kNoCopyWait) ptx::await_copies<0>();
  if (p.fault != Fault::kNoBarrier && (p.fault != Fault::kDivergentBarrier || own > 0)) __syncthreads();
  const int from = kThreads - own - (p.fault == Fault::kSharedOverrun ? 0 : 1);
  p.output[own + (p.fault == Fault::kGlobalOverrun ? 1 : 0)] = staged[from];
}

Queue queue_on(const Stream& stream) { return {stream.get(), open_device(0).limits, true}; }

bool reverses(Fault fault) {
  // The output comes first in one workspace, so that only a guard band can show its overrun.
  const Buffer memory = Buffer::on_device(1 << 14);
  Carver carver(memory);
  auto* output = carver.take<uint4>(kThreads);
  auto* input = carver.take<uint4>(kThreads);
  for (unsigned i = 0; i < kThreads; ++i) input[i] = {i, 0, 0, 0};
  const Stream stream;
  launch("reverse", reverse, {dim3(1), kThreads, kThreads * sizeof(uint4)}, queue_on(stream), {input, output, fault});
  for (unsigned i = 0; i < kThreads; ++i) {
    if (output[i].x != kThreads - 1 - i) return false;
  }
  return true;
}

TEST(Harness, PassesARightKernelAndFailsOneWithoutItsBarrierOrWait) {
  for (int seed = 1; seed <= 20; ++seed) {
    harness::seed_schedule(seed);
    EXPECT_TRUE(reverses(Fault::kNone));
    EXPECT_FALSE(reverses(Fault::kNoBarrier));
    EXPECT_FALSE(reverses(Fault::kNoCopyWait));
  }
}

TEST(HarnessDeathTest, ReportsBrokenRules) {
  EXPECT_DEATH(reverses(Fault::kDivergentBarrier), "deadlock");
  EXPECT_DEATH(reverses(Fault::kNoAwait), "without awaiting");
}

#ifdef __SANITIZE_ADDRESS__
TEST(HarnessDeathTest, ReportsOverruns) {
  EXPECT_DEATH(reverses(Fault::kGlobalOverrun), "use-after-poison");
  EXPECT_DEATH(reverses(Fault::kSharedOverrun), "heap-buffer-overflow");
}
#endif

TEST(Launch, NamesTheKernelInItsError) {
  const Stream stream;
  try {
    launch("reverse", reverse, {dim3(1), kThreads, 1 << 20}, queue_on(stream), {});
    FAIL() << "a launch with too much shared memory went through";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("launch the kernel reverse"), std::string::npos) << error.what();
  }
}

__global__ void scan_and_reduce(long* values) {
  ptx::await_predecessor();
  auto& scratch = *reinterpret_cast<long(*)[2][kThreads / kWarpSize]>(ptx::shared_memory());
  const long own = values[thread_index()];
  const Scanned<long> scanned = block_scan(own, Sum{}, scratch[0]);
  values[thread_index()] = scanned.inclusive;
  values[kThreads + thread_index()] = scanned.total + block_reduce(own, Sum{}, scratch[1]);
}

TEST(Collectives, MatchTheStandardLibrary) {
  std::vector<long> values(kThreads);
  std::iota(values.begin(), values.end(), 5'000'000'000);
  std::vector<long> expected(kThreads);
  std::partial_sum(values.begin(), values.end(), expected.begin());
  expected.resize(2 * expected.size(), 2 * expected.back());
  values.resize(expected.size());
  const Stream stream;
  launch("scan_and_reduce", scan_and_reduce, {dim3(1), kThreads, 32}, queue_on(stream), values.data());
  EXPECT_EQ(values, expected);
}

}  // namespace
}  // namespace unspool::gpu
