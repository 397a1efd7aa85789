#include <gtest/gtest.h>

#include <thread>

#include "engine/pipeline.h"
#include "unspool/unspool.h"

namespace unspool::testing {
namespace {

using namespace std::chrono_literals;

TEST_F(Pipeline, EachStepIsSubmittedBeforeTheLastIsReadAndNonePassesMaxTokens) {
  const Request request = greedy(5, 12);
  EXPECT_EQ(on_gpu().generate(request).choices, on_cpu(request));
  ASSERT_EQ(fake_gpu().steps.size(), 12U);
  EXPECT_EQ(fake_gpu().overlaps, 11);
  EXPECT_TRUE(fake_gpu().steps.back().spans.at(0).first_token_slot);
}

TEST_F(Pipeline, NoStepPassesTheContext) {
  const Result result = on_gpu({.context = 16}).generate(greedy(13, 100));
  EXPECT_EQ(result.choices.at(0).token_ids.size(), 3U);
  EXPECT_EQ(result.choices.at(0).finish_reason, FinishReason::kLength);
  EXPECT_EQ(fake_gpu().steps.size(), 3U);
}

TEST_F(Pipeline, OvershootAfterAnEndTokenIsDiscarded) {
  fake_gpu().on_collect = [](int step, std::vector<Choice>& choices) {
    if (step == 3) choices.at(0).token = 0;
    if (step == 4) choices.at(0).finite = false;
  };
  Engine engine = on_gpu({.max_batch = 1});
  const std::vector<Result> results = run_together(engine, {{.prompt = some_ids(5, 1)}, greedy(6, 7)});
  const Completion& ended = results[0].choices.at(0);
  EXPECT_EQ(ended.token_ids.size(), 4U);
  EXPECT_EQ(ended.token_ids.back(), 0);
  EXPECT_EQ(ended.finish_reason, FinishReason::kStop);
  EXPECT_EQ(results[1].choices, on_cpu(greedy(6, 7)));
  EXPECT_EQ(engine.stats().steps, 4 + 1 + 7);
}

TEST_F(Pipeline, RequestsSubmittedTogetherStartInOneStep) {
  Engine engine = on_gpu();
  run_together(engine, std::vector(8, greedy(4, 3)));
  EXPECT_EQ(fake_gpu().steps.at(0).spans.size(), 8U);
}

TEST_F(Pipeline, ReplayKeepsEachTokensPhase) {
  constexpr int kPrompt = 20;
  Engine engine = on_gpu({.context = 96, .cache_tokens = 96});
  run_together(engine, {greedy(kPrompt, 60, 1), greedy(kPrompt, 60, 2)});
  int replays = 0;
  for (const Step& step : fake_gpu().steps) {
    for (const Span& span : step.spans) {
      const bool is_decode = span.phase == Phase::kDecode;
      EXPECT_TRUE(is_decode ? span.position >= kPrompt : span.position + std::ssize(span.tokens) <= kPrompt);
      if (is_decode && span.tokens.size() > 1) ++replays;
    }
  }
  EXPECT_GT(replays, 0);
}

TEST_F(Pipeline, ANonFiniteRowFailsItsRequestAlone) {
  fake_gpu().on_collect = [](int step, std::vector<Choice>& choices) {
    if (step == 2) choices.at(1).finite = false;
  };
  Request forked = greedy(5, 9);
  forked.n = 2;
  Engine engine = on_gpu();
  const std::vector<Stream> streams = engine.submit(std::vector{forked, greedy(6, 9)});
  EXPECT_NE(error_of([&] { streams[0].result(); }).find("not finite"), std::string::npos);
  EXPECT_EQ(streams[1].result().choices, on_cpu(greedy(6, 9)));
  EXPECT_FALSE(engine.failed());
}

TEST_F(Pipeline, ADeviceFailureFailsRunningQueuedAndLaterRequests) {
  fake_gpu().on_collect = [](int step, std::vector<Choice>& /*choices*/) {
    if (step == 2) throw Error("fell off the bus");
  };
  Engine engine = on_gpu({.max_batch = 1});
  std::vector<Stream> streams = engine.submit(std::vector(2, greedy(5, 9)));
  const std::string reason = "the device failed: fell off the bus";
  EXPECT_EQ(error_of([&] { streams[1].result(); }), reason);
  EXPECT_EQ(streams[0].next().value().delta.token_ids.size(), 2U);
  EXPECT_EQ(error_of([&] { streams[0].next(); }), reason);
  EXPECT_EQ(error_of([&] { engine.generate(greedy(5, 9)); }), reason);
  EXPECT_TRUE(engine.failed());
}

TEST_F(Pipeline, CancellingNeedsNoAnswerFromTheDeviceAndCostsNoFurtherStep) {
  Gate gate(3);
  Engine engine = on_gpu({.max_batch = 1});
  std::vector<Stream> streams = engine.submit(std::vector(2, greedy(5, 200)));
  gate.wait_until_reached();
  EXPECT_FALSE(streams[0].wait_for_result(0ms));
  EXPECT_TRUE(streams[0].wait_for_event(0ms));
  EXPECT_FALSE(streams[1].wait_for_event(0ms));
  streams.pop_back();
  streams[0].cancel();
  const Completion partial = streams[0].result().choices.at(0);
  gate.open();

  EXPECT_EQ(partial.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(partial.token_ids.size(), 3U);
  EXPECT_EQ(engine.generate(greedy(6, 2)).choices, on_cpu(greedy(6, 2)));
  EXPECT_EQ(engine.stats().steps, 5 + 2);
}

TEST_F(Pipeline, AStreamOutlivesItsEngine) {
  fake_gpu().on_collect = [](int /*step*/, std::vector<Choice>& /*choices*/) { std::this_thread::sleep_for(50ms); };
  Stream stream = on_gpu().submit(greedy(5, 250));
  EXPECT_EQ(stream.result().choices.at(0).finish_reason, FinishReason::kCancelled);
  stream.cancel();
}

TEST_F(Pipeline, EventsJoinToTheResult) {
  fake_gpu().on_collect = [](int /*step*/, std::vector<Choice>& /*choices*/) { std::this_thread::yield(); };
  Engine engine = on_gpu();
  Stream stream = engine.submit({.prompt = "the License",
                                 .max_tokens = 60,
                                 .temperature = 1,
                                 .seed = 5,
                                 .stop = {{"e", " Wo"}},
                                 .logprobs = 2,
                                 .n = 6});
  std::vector<Completion> joined(stream.choices());
  const auto append = [](auto& whole, const auto& part) { whole.insert(whole.end(), part.begin(), part.end()); };
  while (const std::optional<Event> event = stream.next()) {
    Completion& whole = joined.at(event->choice);
    EXPECT_EQ(whole.finish_reason, FinishReason::kUnfinished);
    append(whole.text, event->delta.text);
    append(whole.token_ids, event->delta.token_ids);
    append(whole.logprobs, event->delta.logprobs);
    append(whole.top_logprobs, event->delta.top_logprobs);
    whole.finish_reason = event->delta.finish_reason;
    whole.stop_string = event->delta.stop_string;
  }
  EXPECT_EQ(joined, stream.result().choices);
}

TEST_F(Pipeline, ManyThreadsSubmitAndCancelAtOnce) {
  const std::vector<Completion> expected = on_cpu(greedy(7, 10));
  Engine engine = on_gpu({.max_batch = 4});
  std::vector<std::jthread> clients(6);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      for (int i = 0; i < 10; ++i) {
        Stream dropped = engine.submit(greedy(3, 200));
        if (i % 2 == 0) dropped.next();
        dropped = engine.submit(greedy(7, 10));
        EXPECT_EQ(dropped.result().choices, expected);
      }
    });
  }
}

TEST_F(Pipeline, ARequestBeyondTheDeclaredWorkloadIsRefused) {
  Engine engine = on_gpu({.workload = {greedy(5, 5)}});
  EXPECT_EQ(error_of([&] { engine.generate(greedy(5, 6)); }),
            "the request may reach 11 tokens, but the engine's workload was sized for 10");
}

Request search(int prompt_tokens, int max_tokens, int seed = 1) {
  Request request = greedy(prompt_tokens, max_tokens, seed);
  request.num_beams = 4;
  return request;
}

TEST_F(Pipeline, ASearchRunsAheadUnlessItHasStopStrings) {
  Request request = search(5, 12);
  EXPECT_EQ(on_gpu().generate(request).choices, on_cpu(request));
  EXPECT_EQ(fake_gpu().steps.size(), 12U);
  EXPECT_EQ(fake_gpu().overlaps, 11);
  EXPECT_TRUE(fake_gpu().steps.back().searches.at(0).beams.empty());

  const std::vector<Completion> unstopped = on_cpu(request);
  request.stop = {"a text that does not come"};
  EXPECT_EQ(on_gpu().generate(request).choices, unstopped);
  EXPECT_EQ(fake_gpu().overlaps, 11);
  EXPECT_EQ(fake_gpu().steps.back().searches.at(0).beams.size(), 4U);
}

TEST_F(Pipeline, ASearchDiscardsItsOvershootAndHandsOnItsSlots) {
  const Request ending{.prompt = some_ids(5, 1),
                       .min_tokens = 2,
                       .logit_bias = {{{0, 50}}},
                       .num_beams = 4,
                       .early_stopping = EarlyStopping::kAtOnce};
  Engine engine = on_gpu({.max_batch = 4});
  const std::vector<Result> results = run_together(engine, {ending, search(6, 7)});
  EXPECT_EQ(results[0].choices, on_cpu(ending));
  EXPECT_EQ(results[1].choices, on_cpu(search(6, 7)));
  EXPECT_EQ(fake_gpu().steps.size(), 3U + 1 + 7);
}

TEST_F(Pipeline, ANonFiniteBeamFailsItsSearchAlone) {
  fake_gpu().on_collect = [](int step, std::vector<Choice>& choices) {
    if (step == 2) choices.at(3).finite = false;
  };
  Engine engine = on_gpu();
  const std::vector<Stream> streams = engine.submit(std::vector{search(5, 9), search(6, 9)});
  EXPECT_NE(error_of([&] { streams[0].result(); }).find("not finite"), std::string::npos);
  EXPECT_EQ(streams[1].result().choices, on_cpu(search(6, 9)));
}

TEST_F(Pipeline, ASearchStreamsSettledTokensAndKeepsThemWhenCancelled) {
  const Completion whole = on_cpu(search(5, 60)).at(0);
  Gate gate(50);
  Engine engine = on_gpu({.max_batch = 4});
  Stream stream = engine.submit(search(5, 60));
  gate.wait_until_reached();
  stream.cancel();
  gate.open();
  const Completion early = stream.next().value().delta;
  ASSERT_FALSE(early.token_ids.empty());
  EXPECT_TRUE(std::equal(early.token_ids.begin(), early.token_ids.end(), whole.token_ids.begin()));
  EXPECT_TRUE(whole.text.starts_with(early.text));
  EXPECT_EQ(early.finish_reason, FinishReason::kCancelled);
  EXPECT_EQ(engine.generate(search(5, 60)).choices.at(0), whole);
}

TEST_F(Pipeline, ABurstOfTranslationsStartsInOneStepOfGeneratedTokens) {
  const std::vector<Request> burst(128, search(3, 2));
  Engine engine("tests/data/tiny/marian", {.device = "cuda", .threads = 1, .workload = burst});
  run_together(engine, burst);
  ASSERT_EQ(fake_gpu().steps.size(), 2U);
  EXPECT_EQ(fake_gpu().steps[0].sources.size(), 128U);
  EXPECT_EQ(fake_gpu().steps[0].spans.at(0).phase, Phase::kDecode);
  const std::vector<Span>& beams = fake_gpu().steps[1].spans;
  ASSERT_EQ(beams.size(), 512U);
  EXPECT_EQ(beams[3].source_pages, fake_gpu().steps[0].sources[0].pages);
}

TEST_F(Pipeline, ByDefaultBeamsGetSlotsThatOtherSequencesDoNotTake) {
  Engine engine(kTinyLlama, {.device = "cpu", .threads = 1});
  EXPECT_EQ(engine.info().max_batch, 64);
  run_together(engine, std::vector(16, search(2, 1)));
  const Result last = run_together(engine, std::vector(17, greedy(2, 1))).back();
  EXPECT_EQ(engine.generate({.prompt = some_ids(2, 1), .max_tokens = 1, .num_beams = 64}).choices[0].token_ids,
            last.choices[0].token_ids);
  EXPECT_EQ(engine.stats().steps, 1 + 2 + 1);
}

class DeviceChoice : public Pipeline {
 protected:
  /// The line that the engine logs, or its error.
  static std::string line(EngineOptions options) {
    std::string logged;
    options.callbacks.on_log = [&](std::string_view text) { logged += text; };
    const std::string error = error_of([&] { const Engine engine(kTinyLlama, options); });
    return logged.empty() ? error : logged;
  }
};

TEST_F(DeviceChoice, AutoFallsBackAndSaysWhy) {
  EXPECT_TRUE(line({}).starts_with("device cuda:0"));
  EXPECT_TRUE(line({.dtype = "f32"}).ends_with("f32; not on the GPU: f32 is not supported"));
  fake_gpu().longest_context = 0;
  EXPECT_TRUE(line({}).starts_with("device cpu"));
  EXPECT_TRUE(line({}).ends_with("not on the GPU: the model does not fit"));
  fake_gpu().obstacle = "no driver";
  EXPECT_TRUE(line({}).ends_with("not on the GPU: no driver"));
}

TEST_F(DeviceChoice, TheSettingThatSuitsTheGpuSurvivesTheFallBack) {
  fake_gpu().budget = {
      .device = "cuda:0",
      .available_bytes = 900,
      .weight_bytes = 2000,
      .page_tokens = 16,
      .page_bytes = 1,
      .quantised_weight_bytes = [](Quantisation to) { return to == Quantisation::kInt8 ? 1000 : 500; }};
  const std::string advice = "but cuda:0 has 900 B free; quantize int4 would fit";
  EXPECT_TRUE(line({}).starts_with("device cpu"));
  EXPECT_TRUE(line({}).ends_with(advice)) << line({});
  const std::string neither = line({.memory = 1000});
  EXPECT_NE(neither.find("memory is limited to 1 kB; not on the GPU: "), std::string::npos) << neither;
  EXPECT_TRUE(neither.ends_with(advice)) << neither;
}

TEST_F(DeviceChoice, AModelTakesTheSecondGpuWhereTheFirstIsFull) {
  fake_gpu().budget = {
      .device = "cuda:0", .available_bytes = 900, .weight_bytes = 2000, .page_tokens = 32, .page_bytes = 1};
  fake_gpu().second_gpu_bytes = 9000;
  EXPECT_TRUE(line({}).ends_with("placed as --device cuda:1")) << line({});
  EXPECT_TRUE(line({.tier = "mma"}).ends_with("placed as --device cuda:1"));
}

TEST_F(DeviceChoice, TheTierReachesTheBackEnd) {
  line({.tier = "simt"});
  EXPECT_EQ(fake_gpu().tier, Tier::kSimt);
  line({.tier = "mma"});
  EXPECT_EQ(fake_gpu().tier, Tier::kMma);
  line({});
  EXPECT_EQ(fake_gpu().tier, std::nullopt);
}

TEST_F(DeviceChoice, AnExplicitChoiceNeverFallsBack) {
  EXPECT_EQ(line({.device = "cuda", .dtype = "f32"}), "f32 is not supported");
  fake_gpu().longest_context = 0;
  EXPECT_EQ(line({.device = "cuda"}), "the model does not fit");
  fake_gpu().obstacle = "no driver";
  EXPECT_EQ(line({.device = "cuda:1"}), "cannot use cuda:1: no driver");
  EXPECT_EQ(line({.tier = "mma"}), "cannot use cuda:0: no driver");
}

TEST(PublicTokenizer, GivesTheIdsThatTheEngineFeeds) {
  const Tokenizer tokenizer(kTinyLlama);
  const std::string text = "na\u00efve \U0001F600 License";
  const std::vector<TokenId> ids = tokenizer.encode(text);
  EXPECT_EQ(Engine(kTinyLlama, {.device = "cpu"}).generate({.prompt = text, .max_tokens = 0}).prompt_token_ids, ids);
  EXPECT_EQ(tokenizer.decode(ids), text);
}

}  // namespace
}  // namespace unspool::testing
