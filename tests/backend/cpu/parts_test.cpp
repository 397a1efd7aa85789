#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <numbers>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>

#include "backend/cpu/kernels.h"
#include "backend/cpu/sampler.h"
#include "backend/cpu/system/host_limits.h"
#include "backend/cpu/system/thread_pool.h"
#include "backend/sampling/sampler.h"

namespace unspool::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

TEST(ThreadPool, CoversEachItemOnceAwakeOrAsleep) {
  ThreadPool pool(5);
  for (int job = 0; job < 1500; ++job) {
    const int count = job % 41;
    const int grain = 1 + job % 4;
    // Long enough for idle workers, and then for the caller, to fall asleep.
    const std::chrono::milliseconds nap(job % 200 == 39 ? 3 : 0);
    std::this_thread::sleep_for(nap);
    std::vector<std::atomic<int>> visits(count);
    std::vector<std::atomic<int>> users(pool.size());
    pool.run(count, grain, [&](Share share) {
      EXPECT_EQ(share.begin % grain, 0);
      EXPECT_EQ(++users.at(share.thread), 1);
      std::this_thread::sleep_for(nap * (1 + share.thread));
      for (int i = share.begin; i < share.end; ++i) ++visits.at(i);
      --users[share.thread];
    });
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), count);
  }
}

TEST(ThreadPool, HandsAnExceptionToTheCallerAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.run(9, 1, [](Share) { throw std::range_error("bad"); }), std::range_error);
  EXPECT_NO_THROW(pool.run(9, 1, [](Share) {}));
}

class HostLimits : public testing::Test {
 protected:
  ~HostLimits() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  std::filesystem::path root = std::filesystem::temp_directory_path() / ("unspool_root_" + std::to_string(getpid()));
};

TEST_F(HostLimits, NothingToRead) {
  EXPECT_EQ(core_quota(root), std::nullopt);
  EXPECT_EQ(available_memory(root), std::nullopt);
  EXPECT_GE(usable_cores(root), 1);
}

TEST_F(HostLimits, Version2TakesTheTightestAncestor) {
  write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 1 kB\nMemAvailable:    8000 kB\n");
  write("proc/self/cgroup", "0::/a:1/b\n");
  write("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
  write("sys/fs/cgroup/a:1/b/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/a:1/b/memory.max", "max\n");
  EXPECT_EQ(core_quota(root), std::nullopt);
  EXPECT_EQ(available_memory(root), 8'192'000);

  write("sys/fs/cgroup/a:1/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/a:1/memory.max", "5000\n");
  write("sys/fs/cgroup/a:1/memory.current", "4000\n");
  write("sys/fs/cgroup/a:1/memory.stat", "anon 1\ninactive_file 300\nactive_file 20\n");
  EXPECT_EQ(core_quota(root), 3);
  EXPECT_EQ(available_memory(root), 1320);

  write("sys/fs/cgroup/a:1/b/cpu.max", "20000 100000\n");
  write("sys/fs/cgroup/a:1/memory.current", "6000\n");
  EXPECT_EQ(usable_cores(root), 1);
  EXPECT_EQ(available_memory(root), 0);
}

TEST_F(HostLimits, TheLimitAtWhichAGroupIsThrottledCounts) {
  write("proc/self/cgroup", "0::/\n");
  write("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
  write("sys/fs/cgroup/memory.max", "5000\n");
  write("sys/fs/cgroup/memory.high", "3000\n");
  EXPECT_EQ(available_memory(root), 3000);
}

TEST_F(HostLimits, WhatIsCommittedCountsOnlyUnderStrictOvercommit) {
  write("proc/meminfo", "MemAvailable: 8000 kB\nCommitLimit: 5000 kB\nCommitted_AS: 1900 kB\n");
  write("proc/sys/vm/admin_reserve_kbytes", "100\n");
  write("proc/sys/vm/overcommit_memory", "0\n");
  EXPECT_EQ(available_memory(root), 8000 * 1024);
  write("proc/sys/vm/overcommit_memory", "2\n");
  EXPECT_EQ(available_memory(root), 2000 * 1024);  // A third is left for threads.
  write("proc/sys/vm/user_reserve_kbytes", "4000\n");
  EXPECT_EQ(available_memory(root), 0);
}

TEST_F(HostLimits, Version1InAContainer) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:memory:/box/7/job\n3:cpu,cpuacct:/box/7\n0::/\n");
  write("proc/self/mountinfo",
        "37 36 0:33 /box/7 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "40 36 0:36 /box/7 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(core_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(core_quota(root), 4);

  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "900\n");
  write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "500\n");
  write("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n");
  EXPECT_EQ(available_memory(root), 500);
}

/// Passes x through a layer whose weights are all 1.
float through_layer(const Kernels& kernels, std::optional<Activation> activation, float x) {
  std::vector<float> ones(kRowPadding, 1);
  std::vector<float> output(kRowPadding);
  const PackedMatrix weight{reinterpret_cast<std::byte*>(ones.data()), DType::kF32, 1, 1, kernels.panel_width};
  kernels.linear({.weight = &weight,
                  .activation = activation,
                  .input = {&x},
                  .output = {output.data()},
                  .rows = 1,
                  .end_panel = 1});
  return output[0];
}

TEST(Kernels, ActivationsMatchTheirDefinitions) {
  for (const Kernels& kernels : supported_kernels()) {
    std::vector<float> inputs = {-1e30F, -1e4F, -100, 100, 1e4F, 1e30F};
    for (int i = -1200; i <= 1200; ++i) inputs.push_back(static_cast<float>(i) / 97);
    for (const float input : inputs) {
      const double x = input;
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      for (const auto& [activation, expected] : {std::pair{Activation::kRelu, std::max(x, 0.)},
                                                 {Activation::kGelu, x * std::erfc(-x / std::numbers::sqrt2) / 2},
                                                 {Activation::kGeluTanh, x * (1 + std::tanh(inner)) / 2},
                                                 {Activation::kSilu, x / (1 + std::exp(-x))},
                                                 {Activation::kSigmoid, 1 / (1 + std::exp(-x))},
                                                 {Activation::kTanh, std::tanh(x)}}) {
        ASSERT_NEAR(through_layer(kernels, activation, input), expected, 4e-7 * std::max(1., expected))
            << kernels.tier << ", activation " << static_cast<int>(activation) << " of " << x;
        ASSERT_TRUE(std::isnan(through_layer(kernels, activation, kNaN)));
      }
    }
  }
}

TEST(Kernels, EveryF16WeightKeepsItsValue) {
  constexpr int kCount = 1 << 16;
  std::vector<std::uint16_t> bits(kCount);
  std::iota(bits.begin(), bits.end(), 0);
  for (const Kernels& kernels : supported_kernels()) {
    const PackedMatrix weight{reinterpret_cast<std::byte*>(bits.data()), DType::kF16, kCount, 1, kernels.panel_width};
    float one = 1;
    std::vector<float> output(kCount);
    kernels.linear(
        {.weight = &weight, .input = {&one}, .output = {output.data()}, .rows = 1, .end_panel = weight.panels()});
    for (const std::uint16_t half : bits) {
      const float value = f16_to_float(half);
      ASSERT_TRUE(output[half] == value || (std::isnan(output[half]) && std::isnan(value))) << kernels.tier << half;
    }
  }
}

void expect_as_by_sorting(const std::vector<float>& logits, const Pick& pick, int choosable) {
  const Choice expected = choose(logits, pick, choosable);
  std::vector<float> scratch(logits.size() + kRowPadding);
  std::vector<float> spare(logits.size());
  for (const Kernels& kernels : supported_kernels()) {
    const Choice choice = SimdSampler(kernels, choosable, scratch.data()).choose(logits, {&pick}, spare);
    ASSERT_EQ(choice.finite, expected.finite) << kernels.tier;
    ASSERT_EQ(choice.token, expected.token) << kernels.tier;
    ASSERT_NEAR(choice.logprob, expected.logprob, 2e-6 * std::max(1.F, -expected.logprob)) << kernels.tier;
    ASSERT_TRUE(
        std::ranges::equal(choice.alternatives, expected.alternatives, {}, &TokenLogprob::id, &TokenLogprob::id));
  }
}

TEST(SimdSampler, AgreesWithSorting) {
  std::mt19937_64 random(1);
  const auto one_of = [&]<class T>(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  };
  for (int round = 0; round < 1200 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    std::vector<float> logits(round % 200 == 0 ? 31538 : one_of({1, 3, 17, 64, 100, 769}));
    std::normal_distribution<float> normal(one_of({0.F, -100.F, 20.F}), one_of({0.001F, 1.F, 3.F, 50.F}));
    const bool tied = round % 3 == 0;
    const bool banned = round % 5 == 0;
    for (float& logit : logits) {
      logit = banned && random() % 2 == 0 ? -kInfinity : tied ? std::round(normal(random)) : normal(random);
    }
    const SamplingParams sampling{one_of({0.F, 1e-38F, 0.3F, 1.F, 1.F, 100.F}), one_of({0, 0, 1, 2, 40, 700, 1 << 30}),
                                  one_of({1.F, 1.F, 0.F, 0.31F, 0.9F, 0.9973F}), one_of({0.F, 0.F, 0.05F, 1.F}),
                                  random()};
    expect_as_by_sorting(logits, {.sampling = sampling, .alternatives = one_of({0, 1, 20})}, one_of({0, 0, 2, 60}));
  }
}

TEST(SimdSampler, FindsANaNOrAnInfinityAnywhere) {
  for (const float bad : {kNaN, kInfinity}) {
    for (int at = 0; at < 37; ++at) {
      std::vector<float> logits(37, 1);
      logits[at] = bad;
      expect_as_by_sorting(logits, {}, 20);
    }
  }
}

}  // namespace
}  // namespace unspool::cpu
