#include <gtest/gtest.h>

#include <algorithm>

#include "engine/pipeline.h"

namespace unspool::testing {
namespace {

class Speculation : public Pipeline {
 protected:
  static Engine speculating(bool prefix_cache = true) {
    return Engine(kTinyLlama, {.device = "cuda", .threads = 1, .prefix_cache = prefix_cache});
  }

  /// No two tokens of it stand together twice, so only another request's output can be its draft.
  static Request fresh() {
    Request request = greedy(5, 60);
    request.no_repeat_ngram_size = 2;
    return request;
  }
};

TEST_F(Speculation, AGpuRunsAheadWhileNothingIsWorthDrafting) {
  Engine engine = speculating();
  EXPECT_EQ(engine.generate(fresh()).choices, on_cpu(fresh()));
  EXPECT_EQ(engine.stats().drafted_tokens, 0);
  EXPECT_EQ(fake_gpu().overlaps, 59);
}

TEST_F(Speculation, AnEarlierOutputIsADraftOnlyWithThePrefixCache) {
  for (const bool prefix_cache : {true, false}) {
    Engine engine = speculating(prefix_cache);
    const std::vector<Completion> first = engine.generate(fresh()).choices;
    EXPECT_EQ(engine.generate(fresh()).choices, first);
    const EngineStats stats = engine.stats();
    EXPECT_EQ(stats.steps + stats.accepted_tokens, 2 * 60);
    EXPECT_EQ(stats.accepted_tokens, stats.drafted_tokens);
    EXPECT_TRUE(prefix_cache ? stats.accepted_tokens > 40 : stats.accepted_tokens == 0) << stats.accepted_tokens;
  }
}

TEST_F(Speculation, AnEarlierOutputIsADraftOnlyForItsClientAndItsSalt) {
  Engine engine = speculating();
  const auto drafted = [&](const char* client, const char* salt) {
    const std::int64_t before = engine.stats().drafted_tokens;
    Request request = fresh();
    request.cache_salt = salt;
    engine.submit_for(client, std::vector{request}).front().result();
    return engine.stats().drafted_tokens - before;
  };
  for (const bool is_again : {false, true}) {
    for (const auto& [client, salt] : {std::pair("ab", ""), {"a", "b"}, {"", "ab"}, {"", "2:ab"}, {"ab", "c"}}) {
      EXPECT_EQ(drafted(client, salt) > 0, is_again) << client << ", " << salt;
    }
  }
}

TEST_F(Speculation, MaxTokensAndStopStringsEndAnOutputInsideADraft) {
  Engine engine = speculating();
  const std::string text = engine.generate(fresh()).choices.at(0).text;
  int stopped = 0;
  for (int length = 10; length < 50; ++length) {
    Request request = fresh();
    const std::string stop = text.substr(length, 2);
    if (length % 2 == 0 && std::ranges::all_of(stop, [](char each) { return each >= ' ' && each <= '~'; })) {
      request.stop = {stop};
      ++stopped;
    } else {
      request.max_tokens = length;
    }
    EXPECT_EQ(engine.generate(request).choices, on_cpu(request)) << length;
  }
  EXPECT_GT(stopped, 0);
  EXPECT_GT(engine.stats().accepted_tokens, 200);
}

TEST_F(Speculation, OnlyARowThatIsKeptCanFailItsRequest) {
  Engine engine = speculating();
  engine.generate(fresh());
  fake_gpu().on_collect = [](int /*step*/, std::vector<Choice>& choices) {
    if (choices.size() > 1) choices[1] = {.finite = false};
  };
  EXPECT_NE(error_of([&] { engine.generate(fresh()); }).find("not finite"), std::string::npos);

  int spoilt = 0;
  fake_gpu().on_collect = [&](int /*step*/, std::vector<Choice>& choices) {
    if (choices.size() == 1) return;
    choices[0].token = (choices[0].token + 1) % 300;
    choices[1] = {.finite = false};
    ++spoilt;
  };
  EXPECT_EQ(engine.generate(fresh()).choices.at(0).token_ids.size(), 60U);
  EXPECT_GT(spoilt, 0);
}

TEST_F(Speculation, AFullBatchAndBeamsDraftNothing) {
  Engine engine = speculating();
  engine.generate(fresh());
  run_together(engine, std::vector(32, fresh()));
  Request search = fresh();
  search.num_beams = 2;
  engine.generate(search);
  EXPECT_EQ(engine.stats().drafted_tokens, 0);
}

}  // namespace
}  // namespace unspool::testing
