// A request's tokens and log-probabilities do not depend on what else runs. The device is UNSPOOL_TEST_DEVICE, or the
// CPU, the tier UNSPOOL_TEST_TIER, and UNSPOOL_TEST_CPU_EXPERTS sets that option. The work is small enough for kernels
// that run on the host.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>

#include "backend/cuda/cuda_backend.h"
#include "engine/requests.h"

namespace unspool::testing {
namespace {

constexpr int kContext = 64;
constexpr int kLongestPrompt = 37;
/// A sequence of more than 36 tokens is long.
constexpr const char* kLongRope = "phi3-long";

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

/// Prompts end before, at and after the end of a page. Token 5 is favoured, so that the rules have work.
std::vector<Request> searches() {
  return {
      {.prompt = some_ids(13, 1), .max_tokens = 22, .ignore_eos = true, .logprobs = 2, .n = 2, .num_beams = 3},
      {.prompt = some_ids(30, 2), .max_tokens = 20, .ignore_eos = true, .logprobs = 0, .repetition_penalty = 1.3},
      {.prompt = some_ids(14, 3),
       .max_tokens = 21,
       .ignore_eos = true,
       .temperature = 1,
       .seed = 3,
       .logprobs = 0,
       .n = 2,
       .min_p = 0.05,
       .frequency_penalty = 0.5},
      {.prompt = some_ids(32, 4),
       .max_tokens = 9,
       .logprobs = 0,
       .min_tokens = 2,
       .no_repeat_ngram_size = 2,
       .logit_bias = {{{0, 4}, {5, 3}}},
       .num_beams = 2,
       .early_stopping = EarlyStopping::kAtOnce},
      {.prompt = some_ids(1, 5), .max_tokens = 4, .logprobs = 0, .n = 4, .num_beams = 4, .diversity_rate = 0.5},
  };
}

using Lines = std::vector<std::string>;

Lines run(Engine& engine, const std::vector<Request>& requests) {
  const std::vector<Result> results = run_together(engine, requests);
  Lines lines;
  for (std::size_t i = 0; i < results.size(); ++i) lines.push_back(to_json(results[i], requests[i], 0));
  return lines;
}

/// The parameter is a tiny model, and may end in _int8 or _int4.
class SameBits : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!device().starts_with("cuda")) return;
    if (const auto obstacle = cuda::obstacle(0)) GTEST_SKIP() << "needs a GPU: " << *obstacle;
  }

  static Engine open(EngineOptions options, bool speculate = false) {
    options.speculate = speculate;
    options.device = device();
    if (const char* tier = std::getenv("UNSPOOL_TEST_TIER")) options.tier = tier;
    if (const char* experts = std::getenv("UNSPOOL_TEST_CPU_EXPERTS")) options.cpu_experts = experts;
    if (options.context == 0) options.context = kContext;
    if (options.max_batch == 0) options.max_batch = 8;
    const std::string name = GetParam();
    const std::size_t cut = name.find("_int");
    if (cut != std::string::npos) options.quantize = name.substr(cut + 1);
    return Engine("tests/data/tiny/" + name.substr(0, cut), options);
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

TEST_P(SameBits, FromThePrefixCache) {
  // They share their first 32 tokens, and the last has no others.
  const std::vector<Request> requests = {
      {.prompt = some_ids(33, 3), .max_tokens = 3, .ignore_eos = true, .logprobs = 1, .repetition_penalty = 1.3},
      {.prompt = some_ids(46, 3),
       .max_tokens = 4,
       .ignore_eos = true,
       .temperature = 1,
       .seed = 4,
       .logprobs = 0,
       .n = 3},
      {.prompt = some_ids(35, 3), .max_tokens = 3, .logprobs = 0, .no_repeat_ngram_size = 1, .num_beams = 2},
      mixed_requests()[2],
      {.prompt = some_ids(32, 3), .max_tokens = 3, .logprobs = 0, .num_beams = 2},
  };
  Engine uncached = open({.prefix_cache = false});
  const Lines expected = run(uncached, requests);
  EXPECT_EQ(uncached.stats().cached_tokens, 0);
  for (const EngineOptions& options : {EngineOptions{}, EngineOptions{.step_tokens = 11, .cache_tokens = 96}}) {
    Engine engine = open(options);
    EXPECT_EQ(run(engine, requests), expected);
    EXPECT_GE(engine.stats().cached_tokens, 2 * 32);
    EXPECT_EQ(engine.stats().preemptions > 0, options.cache_tokens > 0);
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

std::string family_name(const ::testing::TestParamInfo<const char*>& family) {
  std::string name = family.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Families, SameBits, ::testing::Values("llama", "qwen2", "gpt2", "codegen"), family_name);
INSTANTIATE_TEST_SUITE_P(Quantised, SameBits, ::testing::Values("qwen2_int4"), family_name);

class SameBitsWithBeams : public SameBits {
 protected:
  static const Lines& searched_alone() {
    static std::map<std::string, Lines> by_model;
    Lines& lines = by_model[GetParam()];
    if (lines.empty()) {
      Engine engine = open({.threads = 1, .max_batch = 4});
      for (const Request& request : searches()) lines.push_back(run(engine, {request}).front());
    }
    return lines;
  }
};

TEST_P(SameBitsWithBeams, InABatchInEitherOrder) {
  Engine engine = open({.max_batch = 12});
  const std::vector<Request> requests = searches();
  const Lines& expected = searched_alone();
  EXPECT_EQ(run(engine, requests), expected);
  EXPECT_LE(engine.stats().steps, 24) << "the requests did not share their steps";
  EXPECT_EQ(run(engine, {requests.rbegin(), requests.rend()}), Lines(expected.rbegin(), expected.rend()));
}

TEST_P(SameBitsWithBeams, InASmallCacheWithChunkedPrompts) {
  Engine engine = open({.step_tokens = 5, .cache_tokens = 224});
  EXPECT_EQ(run(engine, searches()), searched_alone());
}

TEST_P(SameBitsWithBeams, AfterPreemptionOfForksWithRules) {
  Engine engine = open({.cache_tokens = 128});
  Request forked = searches()[2];
  forked.n = 6;
  const Result result = engine.generate(forked);
  EXPECT_GT(engine.stats().preemptions, 0);
  Result first_two = result;
  first_two.choices.resize(2);
  EXPECT_EQ(to_json(first_two, forked, 0), searched_alone()[2]);
  EXPECT_EQ(result.choices, open({}).generate(forked).choices);
}

TEST_P(SameBitsWithBeams, AfterAWarmUp) {
  Engine engine = open({.interactive = true});
  EXPECT_EQ(run(engine, {searches()[3]}).front(), searched_alone()[3]);
}

TEST_P(SameBitsWithBeams, InAnEngineSizedForTheWorkload) {
  const std::vector<Request> workload = {searches()[3], searches()[4]};
  Engine engine = open({.workload = workload});
  EXPECT_EQ(run(engine, workload), (Lines{searched_alone()[3], searched_alone()[4]}));
  EXPECT_EQ(engine.info().max_batch, 6);
}

TEST_P(SameBitsWithBeams, OnAnyNumberOfThreads) {
  if (device() != "cpu") GTEST_SKIP() << "only the CPU has threads";
  Engine engine = open({.threads = 3});
  EXPECT_EQ(run(engine, searches()), searched_alone());
}

INSTANTIATE_TEST_SUITE_P(Families, SameBitsWithBeams, ::testing::Values("mistral", "t5", "marian"), family_name);
INSTANTIATE_TEST_SUITE_P(Quantised, SameBitsWithBeams, ::testing::Values("t5_int8"), family_name);

class SameBitsWithDrafts : public SameBits {
 protected:
  struct Script {
    std::vector<Request> requests;
    Lines lines;
  };

  /// Three requests, and then each again with a ban that makes it leave its first output midway. That output is their
  /// draft, so whatever the weights are, some of it is accepted and some rejected.
  static const Script& script() {
    static std::map<std::string, Script> by_model;
    Script& script = by_model[GetParam()];
    if (!script.lines.empty()) return script;
    script.requests = {
        {.prompt = some_ids(13, 1), .max_tokens = 24, .ignore_eos = true, .logprobs = 2},
        {.prompt = some_ids(20, 2),
         .max_tokens = 24,
         .ignore_eos = true,
         .temperature = 1.5,
         .top_p = 0.95,
         .seed = 1,
         .logprobs = 0,
         .n = 2},
        {.prompt = some_ids(22, 3),
         .max_tokens = 24,
         .ignore_eos = true,
         .logprobs = 1,
         .repetition_penalty = 1.3,
         .no_repeat_ngram_size = 3,
         .frequency_penalty = 0.5},
    };
    Engine engine = open({.threads = 1, .max_batch = 1});
    for (std::size_t i = 0; i < 2 * kOriginals; ++i) {
      Request request = script.requests[i];
      const Result result = engine.generate(request);
      script.lines.push_back(to_json(result, request, 0));
      if (i >= kOriginals) continue;
      const std::vector<TokenId>& ids = result.choices.front().token_ids;
      request.bad_words.emplace().emplace_back(std::vector(ids.begin(), ids.begin() + 15 + static_cast<int>(i)));
      script.requests.push_back(request);
    }
    EXPECT_EQ(engine.stats().drafted_tokens, 0);
    return script;
  }

  static constexpr std::size_t kOriginals = 3;
};

TEST_P(SameBitsWithDrafts, OneRequestAtATime) {
  Engine engine = open({}, /*speculate=*/true);
  for (std::size_t i = 0; i < script().requests.size(); ++i) {
    const std::int64_t accepted_before = engine.stats().accepted_tokens;
    EXPECT_EQ(run(engine, {script().requests[i]}).front(), script().lines[i]) << "request " << i;
    if (i >= kOriginals) {
      EXPECT_GT(engine.stats().accepted_tokens, accepted_before) << "request " << i;
    }
  }
  const EngineStats stats = engine.stats();
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  EXPECT_EQ(stats.generated_tokens, 8 * 24);
  EXPECT_EQ(stats.used_pages, 0);
}

TEST_P(SameBitsWithDrafts, InABatchWithShortStepsOrASmallCache) {
  for (const EngineOptions& options :
       {EngineOptions{.max_batch = 3, .step_tokens = 7}, EngineOptions{.cache_tokens = 128}}) {
    Engine engine = open(options, /*speculate=*/true);
    EXPECT_EQ(run(engine, script().requests), script().lines);
    // Now all their outputs are known.
    EXPECT_EQ(run(engine, script().requests), script().lines);
    EXPECT_GT(engine.stats().accepted_tokens, 0);
    EXPECT_EQ(engine.stats().preemptions > 0, options.cache_tokens > 0 || GetParam() == std::string(kLongRope));
  }
}

INSTANTIATE_TEST_SUITE_P(Families, SameBitsWithDrafts, ::testing::Values("llama", "gpt2", "mistral", "t5"),
                         family_name);
INSTANTIATE_TEST_SUITE_P(Quantised, SameBitsWithDrafts, ::testing::Values("gpt2_int4"), family_name);
INSTANTIATE_TEST_SUITE_P(CacheGroups, SameBitsWithDrafts,
                         ::testing::Values("qwen3_5_moe", "gpt_oss", "gemma4-small", kLongRope, "deepseek_v3"),
                         family_name);

class SameBitsInCacheGroups : public SameBits {
 protected:
  static constexpr int kLongContext = 96;

  /// All pass every window. The second grows from short to long, and the searches stay one or the other.
  static std::vector<Request> requests() {
    return {
        {.prompt = some_ids(70, 3), .max_tokens = 4, .ignore_eos = true, .logprobs = 2},
        {.prompt = some_ids(27, 2),
         .max_tokens = 12,
         .ignore_eos = true,
         .temperature = 1,
         .seed = 5,
         .logprobs = 0,
         .n = 7},
        {.prompt = some_ids(58, 3), .max_tokens = 11, .ignore_eos = true, .logprobs = 1, .n = 2, .num_beams = 3},
        {.prompt = some_ids(13, 1), .max_tokens = 22, .ignore_eos = true, .logprobs = 0, .num_beams = 2},
        {.prompt = some_ids(40, 3), .max_tokens = 2, .logprobs = 1, .echo = true},
    };
  }

  static const Lines& uncached_alone() {
    static std::map<std::string, Lines> by_model;
    Lines& lines = by_model[GetParam()];
    if (lines.empty()) {
      Engine engine = open({.threads = 1, .context = kLongContext, .max_batch = 3, .prefix_cache = false});
      for (const Request& request : requests()) lines.push_back(run(engine, {request}).front());
    }
    return lines;
  }
};

TEST_P(SameBitsInCacheGroups, InABatchAndThenFromThePrefixCache) {
  Engine engine = open({.context = kLongContext, .max_batch = 16});
  EXPECT_EQ(run(engine, requests()), uncached_alone());
  for (const std::size_t i : {0, 2}) {
    const std::int64_t before = engine.stats().cached_tokens;
    EXPECT_EQ(run(engine, {requests()[i]}).front(), uncached_alone()[i]);
    EXPECT_GE(engine.stats().cached_tokens - before, 32) << "request " << i;
  }
}

TEST_P(SameBitsInCacheGroups, InShortStepsAndASmallCache) {
  Engine engine = open({.context = kLongContext, .step_tokens = 7, .cache_tokens = 224});
  EXPECT_EQ(run(engine, requests()), uncached_alone());
  EXPECT_GT(engine.stats().preemptions, 0);
  EXPECT_EQ(engine.stats().used_pages, 0);
}

TEST_P(SameBitsInCacheGroups, AfterAWarmUpAndAPromptThatOnlyFillsTheCache) {
  Engine engine = open({.context = kLongContext, .interactive = true});
  engine.generate({.prompt = requests().front().prompt, .max_tokens = 0, .fill_cache = true});
  EXPECT_EQ(run(engine, {requests().front()}).front(), uncached_alone().front());
  EXPECT_GE(engine.stats().cached_tokens, 32);
}

INSTANTIATE_TEST_SUITE_P(Families, SameBitsInCacheGroups,
                         ::testing::Values("mistral", "qwen3_moe", "qwen3_5_moe", "gpt_oss", "gemma4-small", kLongRope,
                                           "deepseek_v3"),
                         family_name);

}  // namespace
}  // namespace unspool::testing
