#include "engine/speculation/draft_runner.h"

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "engine/load/device.h"
#include "engine/pipeline.h"

namespace unspool::testing {
namespace {

using Tokens = std::vector<TokenId>;

constexpr int kContext = 128;

Device open_tiny(const ModelFiles& files, const char* device) {
  const EngineOptions options{.device = device, .threads = 1, .context = kContext, .max_batch = 3, .step_tokens = 64};
  return open_device(files, choose_device(options), options);
}

DraftRunner runner_of(const ModelFiles& files, const char* device, const LayerInputs* layer = nullptr) {
  const int vocabulary = files.model.program.vocabulary();
  const DraftRunner::Limits limits{.context = kContext,
                                   .vocabulary = vocabulary,
                                   .target_vocabulary = vocabulary,
                                   .chunk_tokens = 20,
                                   .prefix_cache = layer == nullptr};
  return {open_tiny(files, device).backend, limits, layer};
}

void make_ready(DraftRunner& runner, const Candidate& candidate, int first = 0) {
  if (!runner.follow(candidate)) {
    ASSERT_TRUE(runner.open(candidate, first));
  }
  while (!runner.is_ready(candidate.id)) runner.catch_up(candidate);
}

Tokens draft_of(DraftRunner& runner, const Candidate& candidate, int size) {
  Proposer::Order order{.candidate = candidate, .size = size};
  runner.propose(std::vector{&order});
  return order.tokens;
}

class DraftModel : public Pipeline, public ::testing::WithParamInterface<const char*> {
 protected:
  static std::string path() { return std::string("tests/data/tiny/") + GetParam(); }
};

// The truth is an engine that is given each text as a prompt, and so rolls nothing back.
TEST_P(DraftModel, DraftsWhatTheModelWouldGenerateHoweverMuchWasKept) {
  const ModelFiles files = open_model(path(), {.context = kContext});
  Engine plain(path(), {.device = "cpu", .threads = 1, .speculate = false});
  for (const char* device : {"cpu", "cuda"}) {
    DraftRunner runner = runner_of(files, device);
    std::mt19937 random(1);
    std::vector<Request> requests = {greedy(45, 6), greedy(3, 6, 2), greedy(31, 6, 3)};
    requests[1].temperature = 1.2;
    requests[1].seed = 7;
    requests[2].repetition_penalty = 1.5;
    std::vector<Settings> settings;
    settings.reserve(requests.size());
    for (const Request& request : requests) settings.push_back(files.resolver.settings_for(request));

    std::size_t drafted = 0;
    for (int round = 0; round < 12; ++round) {
      std::vector<Proposer::Order> orders(requests.size());
      std::vector<Proposer::Order*> ready;
      for (int i = 0; i < std::ssize(requests); ++i) {
        auto& tokens = std::get<Tokens>(requests[i].prompt);
        // Now and then a sequence goes on for a while without drafts.
        for (int count = round % 5 == i ? 14 : 1; count > 0; --count)
          tokens.push_back(static_cast<TokenId>(random() % 60));
        orders[i] = {.candidate = {.id = i, .settings = &settings[i], .tokens = tokens},
                     .size = 1 + static_cast<int>(random() % 4)};
        make_ready(runner, orders[i].candidate);
        ready.push_back(&orders[i]);
      }
      runner.propose(ready);
      for (std::size_t i = 0; i < requests.size(); ++i) {
        const Tokens& draft = orders[i].tokens;
        Tokens expected = plain.generate(requests[i]).choices.at(0).token_ids;
        expected.resize(draft.size());
        ASSERT_EQ(draft, expected) << device << ", round " << round << ", sequence " << i;
        drafted += draft.size();
        auto& tokens = std::get<Tokens>(requests[i].prompt);
        tokens.insert(tokens.end(), draft.begin(), draft.begin() + static_cast<int>(random() % (draft.size() + 1)));
      }
    }
    EXPECT_GT(drafted, 70U);
  }
}

TEST_P(DraftModel, ReusesAPromptOnlyInItsCacheScope) {
  const ModelFiles files = open_model(path(), {.context = kContext});
  DraftRunner runner = runner_of(files, "cpu");
  Settings settings = files.resolver.settings_for(greedy(90, 6));
  Tokens tokens = settings.prompt;
  tokens.push_back(5);
  const Candidate candidate{.settings = &settings, .tokens = tokens};
  make_ready(runner, candidate);
  const Tokens draft = draft_of(runner, candidate, 4);
  runner.close(candidate.id);

  EXPECT_EQ(runner.cached_tokens(candidate), 64);
  make_ready(runner, candidate);
  EXPECT_EQ(draft_of(runner, candidate, 4), draft);
  settings.cache_scope = "another";
  EXPECT_EQ(runner.cached_tokens(candidate), 0);
}

INSTANTIATE_TEST_SUITE_P(Families, DraftModel, ::testing::Values("llama", "mistral", "gpt_oss", "qwen3_5_moe"));

class Drafts : public Pipeline {};

TEST_F(Drafts, AGpuRunsAheadThroughItsSlots) {
  const ModelFiles files = open_model(kTinyLlama, {.context = kContext});
  DraftRunner runner = runner_of(files, "cuda");
  const Settings settings = files.resolver.settings_for(greedy(9, 20));
  const Tokens tokens = some_ids(10, 1);
  make_ready(runner, {.settings = &settings, .tokens = tokens});
  EXPECT_EQ(draft_of(runner, {.settings = &settings, .tokens = tokens}, 6).size(), 6U);
  EXPECT_EQ(fake_gpu().overlaps, 5);
}

TEST_F(Drafts, AProbeTellsWhichTokensWouldHaveBeenGuessed) {
  const ModelFiles files = open_model(kTinyLlama, {.context = kContext});
  DraftRunner runner = runner_of(files, "cpu");
  const Settings settings = files.resolver.settings_for(greedy(9, 6));
  Tokens tokens = settings.prompt;
  std::ranges::copy(on_cpu(greedy(9, 6)).at(0).token_ids, std::back_inserter(tokens));
  tokens.back() ^= 1;
  const Candidate candidate{.settings = &settings, .tokens = tokens};
  ASSERT_TRUE(runner.open(candidate, 0));
  EXPECT_EQ(runner.catch_up(candidate, 5), (std::vector{true, true, true, true, false}));
}

TEST_F(Drafts, AnEncoderDecoderModelDraftsFromItsSource) {
  constexpr const char* kT5 = "tests/data/tiny/t5";
  const ModelFiles files = open_model(kT5, {.context = kContext});
  DraftRunner runner = runner_of(files, "cuda");
  const Settings settings = files.resolver.settings_for(greedy(40, 30));
  Tokens tokens = settings.prompt;
  const Result result = Engine(kT5, {.device = "cpu", .speculate = false}).generate(greedy(40, 30));
  std::ranges::copy(result.choices.at(0).token_ids, std::back_inserter(tokens));
  for (const int length : {2, 3, 6, 10, 26}) {
    const Candidate candidate{.settings = &settings, .tokens = std::span(tokens).first(length)};
    make_ready(runner, candidate);
    EXPECT_EQ(draft_of(runner, candidate, 3), Tokens(tokens.begin() + length, tokens.begin() + length + 3));
  }
}

/// The truth is transformers' MtpLayer: see tests/transformers/make_prediction_layers.py.
class PredictionLayers : public Pipeline, public ::testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    Pipeline::SetUp();
    const std::string folder = std::string("tests/data/prediction_layers/") + GetParam();
    expected = nlohmann::json::parse(std::ifstream(folder + "/expected.json"));
    tokens = expected["tokens"].get<Tokens>();
    files = std::make_unique<ModelFiles>(open_model(folder, {.context = kContext}));
    const std::optional<PredictionLayer>& layer = files->model.prediction_layer;
    if (!layer) FAIL() << files->model.prediction_layer_error;
    inputs = std::make_unique<LayerInputs>(*layer);
  }

  /// Runs the model on all the tokens, and then leaves the layer's program in `files`.
  void export_states(const char* device) {
    export_hidden_states(files->model.program);
    const Device target = open_tiny(*files, device);
    const Scheduler::Beam beam;
    const Scheduler::Batch batch{.chunks = {{.tokens = tokens, .beams = {&beam, 1}}}};
    target.backend->submit({.spans = {span_of(*target.backend, tokens)}, .outputs = inputs->watch(batch, true)});
    target.backend->collect();
    inputs->collected();
    files->model.program = inputs->layer().program;
  }

  static Span span_of(const Backend& backend, const Tokens& ids) {
    Span span{.tokens = ids, .pages = std::vector<int>(kContext / backend.capacity().page_tokens)};
    std::iota(span.pages.begin(), span.pages.end(), 0);
    return span;
  }

  void check_logprobs(const char* device) {
    export_states(device);
    const Device layer = open_tiny(*files, device);
    Span span = span_of(*layer.backend, {tokens.begin() + 1, tokens.end() - 1});
    std::vector<float> rows;
    for (int position = 1; position + 1 < std::ssize(tokens); ++position) {
      inputs->append_input({.tokens = tokens}, position, rows);
      span.picks.push_back({.offset = position - 1, .forced = tokens[position + 1]});
    }
    layer.backend->submit({.spans = {span}, .inputs = rows});
    const std::vector<Choice> scores = layer.backend->collect();
    ASSERT_EQ(scores.size(), expected["logprobs"].size());
    for (std::size_t i = 0; i < scores.size(); ++i)
      EXPECT_NEAR(scores[i].logprob, expected["logprobs"][i].get<float>(), 1e-4) << i;
  }

  nlohmann::json expected;
  Tokens tokens;
  std::unique_ptr<ModelFiles> files;
  std::unique_ptr<LayerInputs> inputs;
};

TEST_P(PredictionLayers, ScoreAsInTransformersOnTheReference) { check_logprobs("reference"); }

TEST_P(PredictionLayers, ScoreAsInTransformersOnTheCpu) { check_logprobs("cpu"); }

TEST_P(PredictionLayers, DraftAsInTransformers) {
  const Settings settings = files->resolver.settings_for(greedy(1, 1));
  export_states("cpu");
  DraftRunner runner = runner_of(*files, "cuda", inputs.get());
  const auto drafts = expected["drafts"].get<std::vector<Tokens>>();
  for (const int missing : {10, 9, 6, 4, 3, 0}) {
    const Candidate candidate{.settings = &settings, .tokens = std::span(tokens).first(tokens.size() - missing)};
    ASSERT_EQ(inputs->first_readable(candidate), 1);
    make_ready(runner, candidate, 1);
    EXPECT_EQ(draft_of(runner, candidate, 3), drafts.rbegin()[missing]) << missing;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, PredictionLayers, ::testing::Values("qwen3_5", "qwen3_5_moe", "qwen3_next"));

}  // namespace
}  // namespace unspool::testing
