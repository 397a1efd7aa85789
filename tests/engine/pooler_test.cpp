// The order of a pooler's work, with a back end that runs one step at a time when the test lets it.

#include "engine/pooling/pooler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <semaphore>

#include "engine/load/pooling.h"
#include "engine/pooling/generators.h"
#include "support/expect_error.h"

namespace unspool {
namespace {

using namespace std::chrono_literals;

constexpr int kWidth = 16;
constexpr TokenId kBreaksTheDevice = 50;
constexpr TokenId kOverflows = 51;

/// A text's row is its first token, over and over.
struct SteppedBackend final : PoolingBackend {
  const PoolingCapacity& capacity() const override { return room; }
  const BackendInfo& info() const override { return about; }

  void submit(Texts texts) override {
    begun.release();
    allowed.acquire();
    steps.emplace_back();
    most_in_flight = std::max(most_in_flight, steps.size() - collected);
    for (const Text* text : texts) steps.back().push_back(text->tokens.front());
  }

  std::vector<float> collect() override {
    std::vector<float> rows;
    for (const TokenId id : steps[collected++]) {
      if (id == kBreaksTheDevice) throw Error("fell off the bus");
      rows.insert(rows.end(), kWidth, id == kOverflows ? INFINITY : static_cast<float>(id));
    }
    return rows;
  }

  PoolingCapacity room{.step_tokens = 80, .best_tokens = 4, .texts = 4};
  BackendInfo about;
  std::counting_semaphore<> begun{0};
  std::counting_semaphore<> allowed{0};
  std::vector<std::vector<TokenId>> steps;
  std::size_t collected = 0;
  std::size_t most_in_flight = 0;
};

class PoolerTest : public testing::Test {
 protected:
  PoolerTest() {
    auto own = std::make_unique<SteppedBackend>();
    backend = own.get();
    const PooledFiles files = open_pooled_model({"tests/data/pooling/bert", Task::kEmbed}, {});
    pooler.emplace(EngineInfo{.device = "stepped"}, TextEncoder(files.model, std::nullopt, 80, 1), std::move(own));
  }

  /// Texts of two tokens, from `first` on.
  PendingTexts submit(TokenId first, int count, bool keeps_going = false) {
    TextRequest request{.options = {.normalize = false}, .keeps_going = keeps_going};
    for (TokenId id = first; id < first + count; ++id) request.texts.emplace_back(std::vector{id, id});
    return pooler->submit(request);
  }

  void let_run() const { backend->allowed.release(1000); }

  SteppedBackend* backend;
  std::optional<Pooler> pooler;
};

TEST_F(PoolerTest, AQueryJoinsTheStepAfterTheOneThatRuns) {
  PendingTexts bulk = submit(1, 7);
  backend->begun.acquire();
  PendingTexts query = submit(30, 1);
  EXPECT_EQ(pooler->stats().waiting_sequences, 6);
  let_run();
  EXPECT_EQ(query.take().values, std::vector<float>(kWidth, 30));
  EXPECT_EQ(bulk.take().row(6).front(), 7);
  EXPECT_EQ(backend->steps, (std::vector<std::vector<TokenId>>{{1, 2}, {3, 30}, {4, 5}, {6, 7}}));
}

TEST_F(PoolerTest, ADroppedRequestStopsAfterItsStep) {
  std::optional<PendingTexts> bulk = submit(1, 20);
  backend->begun.acquire();
  bulk.reset();
  let_run();
  submit(30, 1).take();
  EXPECT_EQ(backend->steps, (std::vector<std::vector<TokenId>>{{1, 2}, {30}}));
}

TEST_F(PoolerTest, GivesWayToABusyGeneratorOnItsDeviceButGoesOn) {
  const GeneratorListing busy("stepped", [] { return true; });
  PendingTexts bulk = submit(1, 4);
  backend->begun.acquire();
  std::this_thread::sleep_for(20ms);
  const auto first_step_ends = std::chrono::steady_clock::now();
  let_run();
  backend->begun.acquire();
  // Only a least time, which no load on the machine can break.
  EXPECT_GE(std::chrono::steady_clock::now() - first_step_ends, 80ms);
  EXPECT_EQ(bulk.take().texts.size(), 4);
  EXPECT_FALSE(GeneratorListing::any_is_busy_on("another"));
}

TEST_F(PoolerTest, QueuesNoSecondStepWhereAGeneratorMayWake) {
  backend->room.steps_in_flight = 2;
  let_run();
  {
    const GeneratorListing idle("stepped", [] { return false; });
    submit(1, 8).take();
    EXPECT_EQ(backend->most_in_flight, 1);
  }
  submit(1, 8).take();
  EXPECT_EQ(backend->most_in_flight, 2);
}

TEST_F(PoolerTest, AnOutputThatIsNotFiniteFailsItsOwnText) {
  let_run();
  EXPECT_TRUE(test::fails_with<Error>([&] { submit(kOverflows, 2).take(); }, {"texts[0]", "not finite"}));
  const Embeddings result = submit(kOverflows, 2, /*keeps_going=*/true).take();
  EXPECT_TRUE(result.texts[0].error && std::isnan(result.row(0).back()));
  EXPECT_EQ(result.row(1).front(), kOverflows + 1);
}

TEST_F(PoolerTest, AFailedDeviceFailsEveryRequest) {
  PendingTexts first = submit(kBreaksTheDevice, 1);
  backend->begun.acquire();
  PendingTexts waiting = submit(1, 3);
  let_run();
  for (PendingTexts* each : {&first, &waiting}) {
    EXPECT_TRUE(test::fails_with<Error>([&] { each->take(); }, {"the device failed: fell off the bus"}));
  }
  EXPECT_TRUE(pooler->failed());
  EXPECT_TRUE(test::fails_with<Error>([&] { submit(1, 1).take(); }, {"fell off the bus"}));
}

TEST(Tasks, AnEngineRefusesTheCallsOfAnother) {
  Engine embedder("tests/data/pooling/bert", {.device = "cpu"});
  Engine generator("tests/data/tiny/llama", {.device = "cpu"});
  EXPECT_TRUE(test::fails_with([&] { embedder.generate({.prompt = "a"}); }, {"to embed, not to generate"}));
  EXPECT_TRUE(test::fails_with([&] { embedder.rerank("a", {"b"}); }, {"to embed, not to rerank"}));
  EXPECT_TRUE(test::fails_with([&] { generator.embed({"a"}); }, {"to generate, not to embed"}));
}

TEST(SeveralModels, ShareTheMemoryThatIsAllowed) {
  const std::vector<std::string> models = {"tests/data/tiny/llama", "tests/data/pooling/bert", "tests/data/tiny/gpt2"};
  EngineOptions options{.device = "cpu", .threads = 1, .step_tokens = 64};
  const auto taken_by = [](const std::vector<Engine>& engines, auto... parts) {
    std::size_t bytes = 0;
    for (const Engine& engine : engines) bytes += ((engine.info().*parts) + ...);
    return bytes;
  };
  const std::vector<Engine> unlimited = load_engines(models, options);
  const std::size_t fixed = taken_by(unlimited, &EngineInfo::weight_bytes, &EngineInfo::workspace_bytes);
  const std::size_t caches = taken_by(unlimited, &EngineInfo::cache_bytes);

  options.memory = fixed + caches / 2;
  const std::vector<Engine> limited = load_engines(models, options);
  EXPECT_LE(taken_by(limited, &EngineInfo::cache_bytes), caches / 2);
  EXPECT_GT(taken_by(limited, &EngineInfo::cache_bytes), caches / 3);
  for (std::size_t i = 0; i < models.size(); ++i) {
    EXPECT_EQ(limited[i].info().family, unlimited[i].info().family);
    EXPECT_EQ(limited[i].info().context, unlimited[i].info().context);
  }
  options.memory = fixed - 1;
  EXPECT_TRUE(test::fails_with([&] { load_engines(models, options); }, {"together", "memory is limited"}));
}

}  // namespace
}  // namespace unspool
