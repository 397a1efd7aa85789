// What a server needs of the engine. The fake GPU has the CPU's pages of 32 tokens.

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "engine/load/model_files.h"
#include "engine/load/warm_up.h"
#include "engine/pipeline.h"

namespace unspool::testing {
namespace {

class Serving : public Pipeline {};

TEST_F(Serving, APromptSentAgainIsServedFromTheCacheAndCounted) {
  Engine engine = on_gpu();
  const Result first = engine.generate(greedy(100, 5));
  const Result second = engine.generate(greedy(100, 5));
  EXPECT_EQ(second.choices, first.choices);
  EXPECT_EQ(first.cached_tokens, 0);
  EXPECT_EQ(second.cached_tokens, 96);
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.prompt_tokens, 200);
  EXPECT_EQ(stats.cached_tokens, 96);
  EXPECT_EQ(stats.generated_tokens, 10);
  EXPECT_EQ(stats.computed_tokens, 100 + 4 + 2 * 4);
  EXPECT_EQ(stats.running_sequences + stats.waiting_sequences + stats.used_pages, 0);
  EXPECT_EQ(stats.cached_pages, 3);
  EXPECT_EQ(stats.total_pages, 64 * 256 / engine.info().page_tokens);
}

TEST_F(Serving, SearchesWithoutALimitFillTheBatch) {
  constexpr int kSearches = 128;
  constexpr int kTokens = 3;
  Engine engine("tests/data/tiny/t5", {.device = "cuda", .threads = 1, .speculate = false});
  const Request search{.prompt = some_ids(4, 1), .num_beams = 4};
  // These keep what the default limit reserves, but end after a few steps.
  const Request ending = parse_request(R"({"min_tokens":2,"logit_bias":{"0":100},"early_stopping":true})", search);
  for (Stream& stream : engine.submit(std::vector(kSearches, ending))) {
    ASSERT_EQ(std::ssize(stream.result().choices.front().token_ids), kTokens);
  }
  EXPECT_LE(engine.stats().steps, 2 * kTokens);
}

TEST_F(Serving, MoreChoicesThanRunAtOnceCountTheirPromptOnce) {
  Engine engine = on_gpu({.max_batch = 2});
  Request request = greedy(40, 2);
  request.temperature = 1;
  request.n = 5;
  EXPECT_EQ(engine.generate(request).cached_tokens, 0);
  EXPECT_EQ(engine.stats().prompt_tokens, 40);
  EXPECT_EQ(engine.stats().generated_tokens, 10);
}

TEST_F(Serving, NoChoiceIsHeardBeforeItsPromptIsScored) {
  // Beside another request, only the part that scores nothing fits in the free lane.
  Engine engine = on_gpu({.max_batch = 2, .step_tokens = 32});
  const Request request{.prompt = some_ids(200, 1), .max_tokens = 1, .temperature = 1, .echo = true, .n = 3};
  std::vector<Stream> streams = engine.submit(std::vector{greedy(3, 200), request});
  EXPECT_EQ(streams[1].next().value().choice, 0);
  EXPECT_EQ(streams[1].head().prompt_logprobs.size(), 199U);
}

TEST_F(Serving, TheFirstBadRequestOfACallEndsIt) {
  Engine engine = on_gpu();
  const std::vector<Request> requests{greedy(5, 9), greedy(999, 1), {.prompt = "a", .top_p = 2}};
  EXPECT_NE(error_of([&] { engine.submit_for("", requests); }).find("999"), std::string::npos);
  engine.generate(greedy(5, 1));
  EXPECT_EQ(engine.stats().computed_tokens, 5);
}

TEST_F(Serving, TheRequestsOfACallHaveABadWordTokenizedOnce) {
  const RequestResolver resolver = open_model(kTinyLlama, {}).resolver;
  const Request request{.prompt = "Hi", .bad_words = std::vector<BadWord>{" License"}};
  SharedText shared;
  resolver.settings_for(request, shared);
  shared.bad_words.at(" License") = {7, 7};
  EXPECT_EQ(resolver.settings_for(request, shared).rules->bad_words, (std::vector<std::vector<TokenId>>{{7, 7}}));
}

TEST_F(Serving, TheRequestsOfACallHaveTheirSuffixTokenizedOnce) {
  const RequestResolver resolver = open_model(kTinyLlama, {.fim_template = "{suffix}<|endoftext|>{prefix}"}).resolver;
  Request request{.prompt = "Hi", .suffix = "the Work"};
  SharedText shared;
  resolver.settings_for(request, shared);
  request.prompt = "Bye";
  EXPECT_EQ(resolver.settings_for(request, shared).prompt, resolver.settings_for(request).prompt);
  shared.pieces.at({"the Work", false, true}).ids = {7, 7, 7};
  EXPECT_EQ(std::ranges::count(resolver.settings_for(request, shared).prompt, 7), 3);
}

TEST_F(Serving, CallsThatTakeTurnsOrAreDisplacedKeepTheirBits) {
  const auto search = [](int tokens, int beams, std::vector<std::string> stop = {}) {
    Request request = greedy(9, tokens, tokens);
    request.num_beams = beams;
    request.stop = std::move(stop);
    return request;
  };
  Request wide = greedy(7, 30);
  wide.temperature = 1;
  wide.seed = 1;
  wide.n = 6;
  for (const Request& large : {search(60, 4), search(60, 4, {"no such text"}), wide}) {
    const std::vector<Request> requests{large, search(4, 3), greedy(40, 1), greedy(3, 12), wide, search(14, 2)};
    Gate gate(8);
    Engine engine = on_gpu({.max_batch = 4});
    std::vector<Stream> streams = engine.submit_for("", std::span(requests).first(1));
    gate.wait_until_reached();
    for (const Request& request : std::span(requests).subspan(1)) {
      streams.push_back(std::move(engine.submit_for("", {&request, 1}).front()));
    }
    gate.open();
    for (std::size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(streams[i].result().choices, on_cpu(requests[i])) << i;
    EXPECT_EQ(engine.stats().preemptions > 0, large.num_beams.has_value());
  }
}

TEST_F(Serving, ACachedPromptWithEchoGivesTheSameCompleteReply) {
  Engine engine = on_gpu();
  const Request request{.prompt = some_ids(70, 1), .max_tokens = 3, .logprobs = 2, .echo = true};
  const std::string first = to_json(engine.generate(request), request, 0);
  Stream stream = engine.submit(request);
  stream.next();
  const Result head = stream.head();
  EXPECT_EQ(to_json(stream.result(), request, 0), first);
  EXPECT_EQ(head.prompt_token_ids, some_ids(70, 1));
  EXPECT_EQ(head.prompt_logprobs.size(), 69U);
  EXPECT_TRUE(head.choices.empty());
}

TEST_F(Serving, PromptsAroundTheContextGetAResultOrBothNumbers) {
  for (const bool prefix_cache : {true, false}) {
    Engine engine = on_gpu({.context = 64, .max_batch = 1, .prefix_cache = prefix_cache});
    for (int round = 0; round < 2; ++round) {
      const Result result = engine.generate(greedy(63, 5));
      EXPECT_EQ(result.choices.at(0).token_ids.size(), 1U);
      EXPECT_EQ(result.cached_tokens, prefix_cache ? 32 * round : 0);
      EXPECT_EQ(engine.generate({.prompt = some_ids(64, 1), .max_tokens = 0, .echo = true}).prompt_logprobs.size(),
                63U);
      EXPECT_EQ(engine.generate(greedy(64, 5)).choices.at(0).finish_reason, FinishReason::kLength);
      const std::string error = error_of([&] { engine.generate(greedy(65, 5)); });
      EXPECT_TRUE(error.find("65") != std::string::npos && error.find("64") != std::string::npos) << error;
    }
  }
}

TEST_F(Serving, FillingTheCacheChoosesNothingAndServesTheNextRequest) {
  Engine engine = on_gpu({.step_tokens = 40});
  const Result filled = engine.generate({.prompt = some_ids(64, 1), .max_tokens = 0, .fill_cache = true});
  EXPECT_EQ(filled.choices, std::vector<Completion>{{.finish_reason = FinishReason::kLength}});
  ASSERT_EQ(fake_gpu().steps.size(), 2U);
  EXPECT_TRUE(fake_gpu().steps[1].spans.at(0).picks.empty());
  const Result next = engine.generate(greedy(65, 4));
  EXPECT_EQ(next.cached_tokens, 64);
  EXPECT_EQ(next.choices, on_cpu(greedy(65, 4)));
}

TEST_F(Serving, ACancelledPromptCostsNoFurtherStepAndKeepsItsFinishedPages) {
  Gate gate(1);
  Engine engine = on_gpu({.max_batch = 1, .step_tokens = 40});
  std::vector<Stream> streams = engine.submit(std::vector{greedy(200, 9), greedy(200, 9, 2)});
  gate.wait_until_reached();
  const EngineStats busy = engine.stats();
  streams.clear();
  gate.open();
  EXPECT_EQ(busy.running_sequences, 1);
  EXPECT_EQ(busy.waiting_sequences, 1);
  EXPECT_EQ(busy.used_pages, 7);

  const Result again = engine.generate(greedy(200, 9));
  EXPECT_EQ(again.choices, on_cpu(greedy(200, 9)));
  EXPECT_EQ(again.cached_tokens, 96);
  EXPECT_EQ(engine.stats().computed_tokens, 3 * 40 + (200 - 96) + 8);
  EXPECT_EQ(engine.stats().used_pages, 0);
}

TEST_F(Serving, AStreamAdvancesInEveryStepOfAnOlderPrompt) {
  Engine engine = on_gpu({.step_tokens = 16});
  run_together(engine, {greedy(200, 1), greedy(4, 10, 2)});
  for (int step = 0; step < 10; ++step) {
    const std::vector<Span>& spans = fake_gpu().steps.at(step).spans;
    ASSERT_EQ(spans.size(), 2U);
    EXPECT_EQ(spans[0].picks.size(), 1U);
    EXPECT_EQ(spans[0].tokens.size() + spans[1].tokens.size(), 16U);
  }
}

TEST_F(Serving, AWakeUpFiresOnceAndOnlyForWhatItAwaits) {
  Gate gate(0);
  std::atomic<int> changes = 0;
  std::atomic<int> withdrawn = 0;
  std::promise<std::int64_t> generated;
  Engine engine = on_gpu();
  std::vector<Stream> streams = engine.submit(std::vector{greedy(5, 3), greedy(5, 9), greedy(5, 9)});
  gate.wait_until_reached();
  streams[0].on_change([&] { ++changes; });
  streams[1].on_end([&] { generated.set_value(engine.stats().generated_tokens); });
  streams[2].on_change([&] { ++withdrawn; });
  streams.pop_back();
  EXPECT_EQ(changes, 0);
  gate.open();
  // The dropped one's first token was in flight.
  EXPECT_EQ(generated.get_future().get(), 3 + 9 + 1);
  EXPECT_EQ(changes, 1);
  EXPECT_EQ(withdrawn, 0);
  streams[0].on_change([&] { ++changes; });
  EXPECT_EQ(changes, 2);
}

TEST_F(Serving, ARefusalACancellationAndAFailureEachWakeTheReader) {
  std::latch armed(1);
  fake_gpu().on_collect = [&](int /*step*/, std::vector<Choice>& /*choices*/) {
    armed.wait();
    throw Error("fell off the bus");
  };
  std::atomic<int> before_failure = 0;
  std::latch woken(4);
  Engine engine = on_gpu({.max_batch = 1});
  std::vector<Stream> streams = engine.submit(std::vector{greedy(999, 1), greedy(5, 9), greedy(5, 9), greedy(5, 9)});
  for (Stream& stream : streams) {
    stream.on_end([&] {
      if (!engine.failed()) ++before_failure;
      woken.count_down();
    });
  }
  streams[3].cancel();
  armed.count_down();
  woken.wait();
  EXPECT_EQ(before_failure, 2);
}

TEST_F(Serving, AWarmUpMeasuresAndLeavesNoTrace) {
  EXPECT_EQ(on_gpu().info().prompt_tokens_per_s, 0);
  Engine engine = on_gpu({.interactive = true});
  EXPECT_GT(engine.info().prompt_tokens_per_s, 0);
  EXPECT_GT(engine.info().decode_tokens_per_s, 0);
  EXPECT_EQ(engine.stats().steps + engine.stats().computed_tokens + engine.stats().cached_pages, 0);
  const Request zeros{.prompt = std::vector<TokenId>(40), .max_tokens = 2};
  const Result result = engine.generate(zeros);
  EXPECT_EQ(result.cached_tokens, 0);
  EXPECT_EQ(result.choices, on_cpu(zeros));
}

TEST_F(Serving, ASlowDeviceGetsChunksOfOnePageUnlessTheCallerChose) {
  fake_gpu().on_collect = [](int step, std::vector<Choice>& /*choices*/) {
    // The first timed step, which leaves no time for another.
    if (step == 1) std::this_thread::sleep_for(std::chrono::milliseconds(450));
  };
  EXPECT_EQ(on_gpu({.step_tokens = 70, .interactive = true}).info().chunk_tokens, 70);
  Engine engine = on_gpu({.interactive = true});
  engine.generate(greedy(64, 1));
  EXPECT_EQ(fake_gpu().steps.back().spans.at(0).tokens.size(), 32U);
}

TEST(ChunkSize, IsATenthOfASecondInWholePages) {
  const Capacity capacity{.page_tokens = 16, .step_tokens = 2048};
  EXPECT_EQ(chunk_tokens_for({.prefill_tokens_per_s = 20}, capacity), 16);
  EXPECT_EQ(chunk_tokens_for({.prefill_tokens_per_s = 1000}, capacity), 96);
  EXPECT_EQ(chunk_tokens_for({.prefill_tokens_per_s = 150'000}, capacity), 2048);
}

TEST_F(Serving, TheEnginesTokenizerIsTheModels) {
  EXPECT_EQ(on_gpu().tokenizer().value().encode("the License"), Tokenizer(kTinyLlama).encode("the License"));
}

}  // namespace
}  // namespace unspool::testing
