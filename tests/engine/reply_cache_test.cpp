// A chat's last reply is in the prefix cache for its next turn, and changes none of that turn's bits.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>
#include <thread>

#include "engine/pipeline.h"
#include "support/scratch_folder.h"

namespace unspool::testing {
namespace {

/// The CPU's, which the fake GPU has too.
constexpr int kReplyPage = 32;

/// A tiny checkpoint whose every token is one character, so that a reply comes back as the ids that it was.
class ChatModel {
 public:
  explicit ChatModel(const std::string& name) {
    for (const char* file : {"config.json", "model.safetensors"}) {
      std::filesystem::copy_file(std::filesystem::path("tests/data/tiny") / name / file, folder_.path() / file);
    }
    std::string vocabulary;
    for (int id = 0; id < 67; ++id) vocabulary += fmt::format(R"({}"\u{:04x}":{})", id > 0 ? "," : "", 0x100 + id, id);
    folder_.write("tokenizer.json",
                  R"({"decoder":{"type":"Fuse"},"model":{"type":"BPE","merges":[],"vocab":{)" + vocabulary + "}}}");
    folder_.write("tokenizer_config.json", R"({"tokenizer_class":"PreTrainedTokenizerFast"})");
    folder_.write("chat_template.jinja", "{% for message in messages %}{{ message.content }}{% endfor %}");
  }

  Engine open(const std::string& device, EngineOptions options = {}) const {
    options.device = device;
    options.threads = 1;
    return Engine(folder_.path().string(), options);
  }

 private:
  test::ScratchFolder folder_;
};

Request first_turn(const Engine& engine, int prompt_tokens, int reply_tokens, int seed = 1) {
  Request request{.max_tokens = reply_tokens, .ignore_eos = true, .logprobs = 2};
  request.messages = {{.role = "user", .content = engine.tokenizer().value().decode(some_ids(prompt_tokens, seed))}};
  return request;
}

Request next_turn(Request request, const Result& reply) {
  request.messages.push_back({.role = "assistant", .content = reply.choices.front().text});
  request.messages.push_back({.role = "user", .content = "\u0101\u0102\u0103"});
  request.max_tokens = 6;
  return request;
}

void wait_for_cached_pages(const Engine& engine, int pages) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (engine.stats().cached_pages < pages && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

class ReplyCache : public Pipeline, public ::testing::WithParamInterface<std::tuple<const char*, const char*>> {
 protected:
  ChatModel model{std::get<0>(GetParam())};
  std::string device = std::get<1>(GetParam());
};

TEST_P(ReplyCache, TheNextTurnSkipsTheReplyAndKeepsItsBits) {
  Engine engine = model.open(device);
  const Request first = first_turn(engine, 10, 105);
  const Result reply = engine.generate(first);
  const EngineStats before = engine.stats();
  wait_for_cached_pages(engine, 3);
  const EngineStats after = engine.stats();
  EXPECT_EQ(std::tie(after.prompt_tokens, after.cached_tokens, after.running_sequences, after.used_pages),
            std::tie(before.prompt_tokens, before.cached_tokens, before.running_sequences, before.used_pages));
  EXPECT_EQ(after.computed_tokens, before.computed_tokens);

  Request second = next_turn(first, reply);
  const Result expected = model.open(device, {.prefix_cache = false}).generate(second);
  ASSERT_EQ(expected.prompt_token_ids.size(), 118U);
  EXPECT_EQ(engine.submit_for("another client", {&second, 1}).front().result().cached_tokens, 0);
  const Result result = engine.generate(second);
  EXPECT_EQ(result.cached_tokens, 3 * kReplyPage);
  EXPECT_EQ(result.choices, expected.choices);
  second.cache_salt = "salt";
  EXPECT_EQ(engine.generate(second).cached_tokens, 0);
}

TEST_P(ReplyCache, ConversationsThatCrowdTheCacheKeepTheirBits) {
  Engine plain = model.open(device, {.prefix_cache = false, .speculate = false});
  Engine crowded = model.open(device, {.max_batch = 4, .step_tokens = 24, .cache_tokens = 8 * kReplyPage});
  std::mt19937 random(7);
  for (int round = 0; round < 4; ++round) {
    std::vector<Request> requests;
    for (int i = 0; i < 6; ++i) {
      const int prompt_tokens = 16 * static_cast<int>(1 + random() % 3);
      Request& request =
          requests.emplace_back(first_turn(plain, prompt_tokens, static_cast<int>(10 + random() % 60), i % 2));
      if (i % 3 != 0) continue;
      request.n = 2;
      request.temperature = 1;
      request.seed = round;
    }
    for (int turn = 0; turn < 2; ++turn) {
      const std::vector<Result> expected = run_together(plain, requests);
      const std::vector<Result> results = run_together(crowded, requests);
      for (std::size_t i = 0; i < requests.size(); ++i) {
        ASSERT_EQ(results[i].choices, expected[i].choices) << round << ' ' << turn << ' ' << i;
        requests[i] = next_turn(requests[i], results[i]);
      }
    }
    EXPECT_EQ(crowded.stats().used_pages, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(EachCacheGroup, ReplyCache,
                         ::testing::Combine(::testing::Values("qwen3", "mistral", "gemma3-text", "qwen3_5-text"),
                                            ::testing::Values("cpu", "cuda")));

TEST_F(Pipeline, ARequestInterruptsThePrefillOfAReplyWhichGoesOnAfterIt) {
  const ChatModel model("qwen3");
  Engine engine = model.open("cuda", {.step_tokens = 64, .speculate = false});
  // One step for each of the reply's tokens, and then the first of its prefill.
  constexpr int kReplySteps = 105;
  Gate gate(kReplySteps);
  const Request first = first_turn(engine, 10, kReplySteps);
  const Result reply = engine.generate(first);
  gate.wait_until_reached();
  EXPECT_EQ(engine.stats().running_sequences, 0);
  const Stream other = engine.submit(greedy(5, 1, 9));
  gate.open();
  other.result();
  wait_for_cached_pages(engine, 3);
  EXPECT_EQ(engine.generate(next_turn(first, reply)).cached_tokens, 3 * kReplyPage);

  const std::vector<Step>& steps = fake_gpu().steps;
  const auto only_span = [&](int step) {
    EXPECT_EQ(steps.at(step).spans.size(), 1U);
    const Span& span = steps.at(step).spans.at(0);
    EXPECT_EQ(span.phase, Phase::kPrefill);
    return std::pair(span.position, static_cast<int>(span.tokens.size()));
  };
  EXPECT_EQ(only_span(kReplySteps), std::pair(0, kReplyPage));
  EXPECT_EQ(only_span(kReplySteps + 1), std::pair(0, 5));
  EXPECT_EQ(only_span(kReplySteps + 2), std::pair(kReplyPage, kReplyPage));
}

}  // namespace
}  // namespace unspool::testing
