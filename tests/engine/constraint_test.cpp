#include <gtest/gtest.h>

#include <regex>

#include "engine/pipeline.h"

namespace unspool::testing {
namespace {

class Constraints : public Pipeline {
 protected:
  static constexpr const char* kPattern = "([a-z]{1,5} [0-9]{2}, ){12}";

  static Request constrained(int seed, int choices = 1) {
    Request request{.prompt = some_ids(20 + seed, seed), .max_tokens = 150};
    request.temperature = 1;
    request.seed = seed;
    request.n = choices;
    request.logprobs = 1;
    request.regex = kPattern;
    return request;
  }

  static void expect_as_on_cpu(Engine& engine, const std::vector<Request>& requests) {
    const std::vector<Result> results = run_together(engine, requests);
    for (std::size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(results[i].choices, on_cpu(requests[i])) << i;
  }
};

TEST_F(Constraints, AGpuRunsAheadAndGetsTheMasksLater) {
  Engine engine = on_gpu();
  const std::vector<Completion> choices = engine.generate(constrained(1)).choices;
  EXPECT_EQ(choices, on_cpu(constrained(1)));
  EXPECT_TRUE(std::regex_match(choices.at(0).text, std::regex(kPattern))) << choices.at(0).text;
  EXPECT_GT(fake_gpu().overlaps, 0);
  const std::vector<Step>& steps = fake_gpu().steps;
  EXPECT_TRUE(steps.at(0).spans.at(0).picks.at(0).allowed);
  EXPECT_TRUE(steps.at(1).spans.at(0).picks.at(0).allowed_later && steps.at(1).spans.at(0).first_token_slot);
}

TEST_F(Constraints, OtherRequestsAndPreemptionChangeNoBits) {
  Engine engine = on_gpu({.context = 256, .cache_tokens = 320});
  expect_as_on_cpu(engine, {constrained(1, 3), greedy(30, 100), constrained(2), constrained(3), greedy(5, 9)});
  EXPECT_GT(engine.stats().preemptions, 0);
}

TEST_F(Constraints, ADraftThatBreaksTheGrammarIsRejected) {
  for (const char* device : {"cuda", "cpu"}) {
    Engine engine(kTinyLlama, {.device = device, .threads = 1});
    // Each repeats what the prompt repeats, and then must leave it.
    std::vector<Request> requests;
    for (int repeats = 8; repeats < 14; ++repeats) {
      Request& request = requests.emplace_back(Request{.prompt = "1234512345123451234512345", .max_tokens = 200});
      request.regex = "((12345){" + std::to_string(repeats) + "}12!){2}";
    }
    for (const Request& request : requests) expect_as_on_cpu(engine, {request});
    expect_as_on_cpu(engine, requests);
    const EngineStats stats = engine.stats();
    EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  }
}

// Each "a" can be read in more ways than the last, so that masks become slower than a step will wait.
TEST_F(Constraints, SlowMasksChangeNoBits) {
  Request slow{.prompt = some_ids(5, 1), .max_tokens = 12};
  slow.grammar = "root ::= \"1234\" a{120}\na ::= b{0,120}\nb ::= [a-z] | b b";
  slow.min_tokens = 12;
  Engine engine = on_gpu();
  expect_as_on_cpu(engine, {slow, greedy(9, 50), constrained(1)});
}

// The first mask is quick, so the second step starts. It cannot wait for all the steps that the second mask may take.
TEST_F(Constraints, AMaskThatTakesTooManyStepsIsPreemptedAndFailsOnlyItsRequest) {
  Request endless{.prompt = some_ids(5, 1), .max_tokens = 12};
  std::string grammar = "root ::= [\\x01] a\na ::= \"\" | .";
  for (int i = 0; i < 300; ++i) grammar += R"( | a a a a a a ")" + std::to_string(i) + R"("?)";
  endless.grammar = grammar;
  Engine engine = on_gpu();
  // On a busy machine the mask may fail before the step looks for it.
  for (int round = 0; round < 10 && engine.stats().preemptions == 0; ++round) {
    Stream stream = engine.submit(endless);
    expect_as_on_cpu(engine, {greedy(9, 50)});
    EXPECT_NE(error_of([&] { stream.result(); }).find("too many steps"), std::string::npos);
  }
  EXPECT_GT(engine.stats().preemptions, 0);
  expect_as_on_cpu(engine, {constrained(1)});
  EXPECT_EQ(engine.stats().used_pages, 0);
}

TEST_F(Constraints, ACancelledRequestLeavesNothingBehind) {
  Engine engine = on_gpu();
  Gate gate(3);
  Stream stream = engine.submit(constrained(1, 2));
  gate.wait_until_reached();
  stream.cancel();
  gate.open();
  expect_as_on_cpu(engine, {constrained(2)});
  EXPECT_EQ(engine.stats().used_pages, 0);
}

}  // namespace
}  // namespace unspool::testing
