// What the engine does where a cache group is small, or a model has a short context.

#include <gtest/gtest.h>

#include "engine/pipeline.h"

namespace unspool::testing {
namespace {

Engine open_tiny(const std::string& name, EngineOptions options = {}) {
  options.device = "cpu";
  options.threads = 1;
  return Engine("tests/data/tiny/" + name, options);
}

Request beam_search(int beams, int prompt_tokens, int max_tokens) {
  Request request = greedy(prompt_tokens, max_tokens);
  request.num_beams = beams;
  return request;
}

std::string refusal_of(Engine& engine, const Request& request) {
  try {
    engine.generate(request);
  } catch (const InputError& error) {
    return error.param() + std::string(": ") + error.what();
  }
  return "no error";
}

TEST(CacheGroups, WithFewStatesChoicesTakeTurnsAndTooManyBeamsAreRefused) {
  Engine roomy = open_tiny("qwen3_5_moe", {.context = 32, .max_batch = 32});
  const EngineInfo& info = roomy.info();
  const std::size_t memory = info.weight_bytes + info.workspace_bytes + info.cache_bytes / 6;
  Engine tight = open_tiny("qwen3_5_moe", {.context = 32, .max_batch = 32, .memory = memory});
  const Request wide{.prompt = some_ids(9, 1), .max_tokens = 3, .temperature = 1, .seed = 1, .logprobs = 0, .n = 32};
  EXPECT_EQ(tight.generate(wide).choices, roomy.generate(wide).choices);
  const std::string refusal = refusal_of(tight, beam_search(32, 9, 3));
  EXPECT_TRUE(refusal.starts_with("num_beams: num_beams is 32, but each beam needs a recurrent state")) << refusal;
}

TEST(CacheGroups, BeamsWhoseWindowsCannotFitAreRefused) {
  Engine engine = open_tiny("mistral", {.context = 64, .max_batch = 4, .cache_tokens = 64});
  const std::string refusal = refusal_of(engine, beam_search(4, 9, 50));
  EXPECT_NE(refusal.find("256 tokens for the layers with a sliding window, but it holds 64"), std::string::npos)
      << refusal;
}

TEST(CacheGroups, BeamsThatCouldOutgrowTheShortContextAreRefused) {
  Engine engine = open_tiny("phi3-long");
  EXPECT_EQ(refusal_of(engine, beam_search(2, 30, 8)),
            "num_beams: a beam search cannot grow past 36 tokens, where this model's longrope changes its factors; set "
            "num_beams to 1, or max_tokens to 7 at most");
  EXPECT_EQ(refusal_of(engine, beam_search(2, 30, 7)), "no error");
  EXPECT_EQ(refusal_of(engine, beam_search(2, 37, 8)), "no error");
}

}  // namespace
}  // namespace unspool::testing
