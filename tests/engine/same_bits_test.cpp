// A request's tokens and log-probabilities do not depend on what else runs. The device is UNSPOOL_TEST_DEVICE, or the
// CPU, and the tier UNSPOOL_TEST_TIER. The work is small enough for kernels that run on the host.

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "engine/requests.h"

namespace unspool::testing {
namespace {

constexpr int kContext = 64;
constexpr int kLongestPrompt = 37;

std::string device() {
  const char* name = std::getenv("UNSPOOL_TEST_DEVICE");
  return name != nullptr ? name : "cpu";
}

/// Each asks for log-probabilities, so that its JSON shows every bit.
std::vector<Request> mixed_requests() {
  return {
      {.prompt = some_ids(13, 1), .max_tokens = 24, .ignore_eos = true, .logprobs = 2},
      {.prompt = some_ids(14, 2),
       .max_tokens = 22,
       .ignore_eos = true,
       .temperature = 0.9,
       .top_p = 0.9,
       .seed = 1,
       .logprobs = 0,
       .n = 2},
      {.prompt = some_ids(kLongestPrompt, 3), .max_tokens = 4, .logprobs = 1, .echo = true},
      {.prompt = some_ids(1, 4), .max_tokens = 9, .temperature = 1.5, .top_k = 5, .seed = 2, .logprobs = 0},
      {.prompt = some_ids(5, 5), .max_tokens = 0, .logprobs = 0, .echo = true},
  };
}

using Lines = std::vector<std::string>;

Lines run(Engine& engine, const std::vector<Request>& requests) {
  const std::vector<Result> results = run_together(engine, requests);
  Lines lines;
  for (std::size_t i = 0; i < results.size(); ++i) lines.push_back(to_json(results[i], requests[i], 0));
  return lines;
}

class SameBits : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!device().starts_with("cuda")) return;
    if (const auto obstacle = cuda::obstacle(0)) GTEST_SKIP() << "needs a GPU: " << *obstacle;
  }

  static Engine open(EngineOptions options) {
    options.device = device();
    if (const char* tier = std::getenv("UNSPOOL_TEST_TIER")) options.tier = tier;
    if (options.context == 0) options.context = kContext;
    if (options.max_batch == 0) options.max_batch = 8;
    return Engine(std::string("tests/data/tiny/") + GetParam(), options);
  }

  /// One sequence at a time, with its prompt whole.
  static const Lines& alone() {
    static std::map<std::string, Lines> by_model;
    Lines& lines = by_model[GetParam()];
    if (lines.empty()) {
      Engine engine = open({.threads = 1, .max_batch = 1});
      for (const Request& request : mixed_requests()) lines.push_back(run(engine, {request}).front());
    }
    return lines;
  }
};

TEST_P(SameBits, InABatchInEitherOrder) {
  Engine engine = open({});
  const std::vector<Request> requests = mixed_requests();
  EXPECT_EQ(run(engine, requests), alone());
  EXPECT_LE(engine.stats().steps, 26) << "the requests did not share their steps";
  EXPECT_EQ(run(engine, {requests.rbegin(), requests.rend()}), Lines(alone().rbegin(), alone().rend()));
}

TEST_P(SameBits, AtEveryChunkSize) {
  const Request request = mixed_requests()[2];
  for (int size = 1; size <= kLongestPrompt; ++size) {
    Engine engine = open({.threads = 1, .max_batch = 1, .step_tokens = size});
    EXPECT_EQ(run(engine, {request}).front(), alone()[2]) << "chunks of " << size;
    EXPECT_GE(engine.stats().steps, kLongestPrompt / size);
  }
}

TEST_P(SameBits, WithPromptsChunkedBesideDecoding) {
  Engine engine = open({.step_tokens = 9});
  EXPECT_EQ(run(engine, mixed_requests()), alone());
}

TEST_P(SameBits, AfterPreemption) {
  for (const int step_tokens : {0, 8}) {
    Engine engine = open({.step_tokens = step_tokens, .cache_tokens = 96});
    EXPECT_EQ(run(engine, mixed_requests()), alone());
    EXPECT_GT(engine.stats().preemptions, 0);
  }
}

TEST_P(SameBits, InAnEngineSizedForTheWorkload) {
  const std::vector<Request> workload = {mixed_requests()[1]};
  Engine engine = open({.workload = workload});
  EXPECT_EQ(run(engine, workload).front(), alone()[1]);
  EXPECT_EQ(engine.info().max_batch, 2);
}

TEST_P(SameBits, OnAnyNumberOfThreads) {
  if (device() != "cpu") GTEST_SKIP() << "only the CPU has threads";
  for (const int threads : {2, 3, 5}) {
    Engine engine = open({.threads = threads});
    EXPECT_EQ(run(engine, mixed_requests()), alone()) << threads << " threads";
  }
}

INSTANTIATE_TEST_SUITE_P(Families, SameBits, ::testing::Values("llama", "qwen2", "gpt2", "codegen"),
                         [](const auto& family) { return std::string(family.param); });

}  // namespace
}  // namespace unspool::testing
