#include <cmath>
#include <limits>

#include "backend/checks.h"
#include "backend/kv_cache_budget.h"
#include "support/expect_error.h"

namespace unspool::test {
namespace {

const KvCacheBudget kBudget{.device = "cuda:0",
                            .available_bytes = 100'000'000,
                            .weight_bytes = 50'000'000,
                            .workspace_bytes = 10'000'000,
                            .page_tokens = 16,
                            .page_bytes = 1'000'000};

TEST(KvCacheBudget, TakesTheSmallestLimit) {
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .max_batch = 4}).pages, 12);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .max_batch = 100}).pages, 40);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .max_batch = 100, .memory = 67'500'000}).pages, 7);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .max_batch = 100, .memory = 900'000'000}).pages, 40);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .max_batch = 100, .cache_tokens = 65}).pages, 5);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .max_batch = 100, .cache_tokens = 1}).pages, 3);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 33, .cache_tokens = std::numeric_limits<std::size_t>::max()}).pages, 3);
  EXPECT_EQ(size_kv_cache(kBudget, {.context = 640}).pages, 40);
}

TEST(KvCacheBudget, GroupsShareWhatOneSequenceLeaves) {
  KvCacheBudget budget = kBudget;
  budget.window = 20;
  budget.step_tokens = 16;
  budget.window_page_bytes = budget.state_bytes = budget.page_bytes;
  const auto counts = [&](const BackendOptions& options) {
    const KvCacheSize size = size_kv_cache(budget, options);
    EXPECT_EQ(size.bytes, (size.pages + size.window_pages + size.states) * budget.page_bytes);
    return std::vector{size.pages, size.window_pages, size.states};
  };
  // There is room for 40. One sequence of 160 tokens takes 10, 4 and 1.
  EXPECT_EQ(counts({.context = 160}), (std::vector{10, 4, 17}));
  EXPECT_EQ(counts({.context = 160, .max_batch = 2}), (std::vector{20, 7, 13}));
  EXPECT_EQ(counts({.context = 160, .max_batch = 100}), (std::vector{19, 12, 9}));
  EXPECT_EQ(counts({.context = 560, .max_batch = 100}), (std::vector{35, 4, 1}));
  EXPECT_TRUE(fails_with<Error>([&] { size_kv_cache(budget, {.context = 561}); }, {"context of 560 would fit"}));
}

// Qwen3.5-9B on a card of 24 GB, where the longest context that fits would leave one state.
TEST(KvCacheBudget, ADefaultContextLeavesRoomForStates) {
  KvCacheBudget budget{.available_bytes = 24'000'000'000,
                       .weight_bytes = 18'000'000'000,
                       .page_tokens = 16,
                       .page_bytes = 512 << 10,
                       .spare_bytes = 1'000'000'000,
                       .state_bytes = 49 << 20};
  const auto settle = [&](bool is_default) {
    BackendOptions options{.context = 262144, .max_batch = 64, .is_default_context = is_default};
    while (true) {
      try {
        const int states = size_kv_cache(budget, options).states;
        return std::pair(options.context, states);
      } catch (const KvCacheShortfall& shortfall) {
        options.context = shortfall.fitting_context;
      }
    }
  };
  EXPECT_EQ(settle(false), std::pair(181536, 1));
  EXPECT_EQ(settle(true), std::pair(75504, 25));
  budget.available_bytes = 80'000'000'000;
  EXPECT_EQ(settle(true), std::pair(262144, 80));
  budget.available_bytes = 18'500'000'000;
  EXPECT_EQ(settle(true), settle(false)) << "a shorter context would gain nothing";
  budget.available_bytes = 19'500'000'000;
  EXPECT_EQ(settle(true), std::pair(8192, 2));
  budget.state_bytes = 0;
  EXPECT_EQ(settle(true), settle(false));
}

TEST(KvCacheBudget, AModelWithOnlyWindowLayersGetsAsManyPagesAsOneWithout) {
  KvCacheBudget budget = kBudget;
  budget.window = 20;
  budget.step_tokens = 16;
  budget.window_page_bytes = budget.page_bytes;
  budget.page_bytes = 0;
  for (const int max_batch : {1, 3, 100}) {
    const BackendOptions options{.context = 160, .max_batch = max_batch};
    EXPECT_EQ(size_kv_cache(budget, options).window_pages, size_kv_cache(kBudget, options).pages);
  }
}

TEST(KvCacheBudget, TellsACallerTheContextThatWouldFit) {
  try {
    size_kv_cache(kBudget, {.context = 4096});
    FAIL() << "a context that does not fit went through";
  } catch (const KvCacheShortfall& shortfall) {
    EXPECT_EQ(shortfall.fitting_context, 640);
  }
}

TEST(KvCacheBudget, SaysWhatDoesNotFit) {
  EXPECT_TRUE(fails_with<Error>([] { size_kv_cache(kBudget, {.context = 641}); },
                                {"needs 101 MB", "50 MB of weights", "cuda:0 has 100 MB", "context of 640 would fit"}));
  EXPECT_TRUE(
      fails_with([] { size_kv_cache(kBudget, {.context = 16, .memory = 1000}); }, {"61 MB", "limited to 1 kB"}));
}

TEST(KvCacheBudget, NamesTheSettingsThatWouldFitFromTheMildest) {
  const auto advice = [](std::size_t megabytes, BackendOptions options) -> std::string {
    const auto bytes_of = [](Quantisation to) { return to == Quantisation::kInt8 ? 26'000'000 : 14'000'000; };
    KvCacheBudget budget = kBudget;
    budget.available_bytes = megabytes * 1'000'000;
    budget.quantised_weight_bytes = bytes_of;
    if (options.quantisation) budget.weight_bytes = bytes_of(*options.quantisation);
    try {
      size_kv_cache(budget, options);
    } catch (const Error& error) {
      const std::string message = error.what();
      return message.substr(message.find(" free") + 5);
    }
    return "fits";
  };
  EXPECT_EQ(advice(100, {.context = 1024}), "; a context of 640 would fit, or quantize int8");
  EXPECT_EQ(advice(100, {.context = 1025}),
            "; a context of 640 would fit, or quantize int8 with a context of 1024, or quantize int4");
  EXPECT_EQ(advice(60, {.context = 384}), "; quantize int8 would fit");
  EXPECT_EQ(advice(60, {.context = 384, .quantisation = Quantisation::kInt8}), "fits");
  EXPECT_EQ(advice(36, {.context = 384}), "; quantize int4 with a context of 192 would fit");
  EXPECT_EQ(advice(36, {.context = 192, .quantisation = Quantisation::kInt8}), "; quantize int4 would fit");
  EXPECT_EQ(advice(36, {.context = 384, .quantisation = Quantisation::kInt4}), "; a context of 192 would fit");
  EXPECT_EQ(advice(24, {.context = 16}), "");
}

TEST(KvCacheBudget, HoldsASourceBesideEachSequence) {
  KvCacheBudget budget = kBudget;
  budget.has_encoder = true;
  EXPECT_EQ(size_kv_cache(budget, {.context = 33, .max_batch = 4}).pages, 24);
  EXPECT_EQ(size_kv_cache(budget, {.context = 33, .max_batch = 4, .cache_tokens = 1}).pages, 6);
  EXPECT_EQ(size_kv_cache(budget, {.context = 320}).pages, 40);
  EXPECT_TRUE(fails_with<Error>([&] { size_kv_cache(budget, {.context = 321}); }, {"context of 320 would fit"}));
}

TEST(CheckOptions, NamesTheOption) {
  const Program program{.max_context = 64};
  EXPECT_NO_THROW(check_options({.context = 64}, program));
  EXPECT_TRUE(fails_with([&] { check_options({.context = 65}, program); }, {"context", "64", "65"}));
}

/// Changes a step that is at every limit, and expects that to be refused.
void expect_refused(const std::string& message, void (*change)(Step& step, Span& span)) {
  const auto check = [](const Step& step) {
    check_step(step, {.page_tokens = 4, .pages = 3, .step_tokens = 4, .step_picks = 2, .slots = 2},
               {.vocabulary = 10, .context = 8});
  };
  const Pick pick{.offset = 2, .forced = 9, .alternatives = kMaxAlternatives, .slot = 1};
  Step step{{{0, 2}},
            {{Phase::kPrefill, 5, {9, 0, 1}, 1, {2, 0}, {pick}}, {Phase::kDecode, 0, {-1}, 0, {1}, {Pick{}}}}};
  check(step);
  change(step, step.spans.front());
  EXPECT_TRUE(fails_with<Error>([&] { check(step); }, {message}));
}

TEST(CheckStep, RefusesEachBreach) {
  expect_refused("target page is 3", [](Step& step, Span&) { step.copies[0].to = 3; });
  expect_refused("source page is -1", [](Step& step, Span&) { step.copies[0].from = -1; });
  expect_refused("count of spans is 3", [](Step& step, Span&) { step.spans.resize(3); });
  expect_refused("count of tokens is 5", [](Step& step, Span&) { step.spans[1].tokens.push_back(0); });
  expect_refused("count of picks is 3", [](Step&, Span& span) { span.picks.emplace_back(); });
  expect_refused("length is 0", [](Step&, Span& span) { span.tokens.clear(); });
  expect_refused("position is 6", [](Step&, Span& span) { span.position = 6; });
  expect_refused("token is 10", [](Step&, Span& span) { span.tokens[1] = 10; });
  expect_refused("token is -1", [](Step& step, Span&) { step.spans[1].first_token_slot.reset(); });
  expect_refused("count of pages is 1", [](Step&, Span& span) { span.pages.pop_back(); });
  expect_refused("page is 3", [](Step&, Span& span) { span.pages[1] = 3; });
  expect_refused("span's slot is 2", [](Step&, Span& span) { span.first_token_slot = 2; });
  expect_refused("offset is 3", [](Step&, Span& span) { span.picks[0].offset = 3; });
  expect_refused("forced token is 10", [](Step&, Span& span) { span.picks[0].forced = 10; });
  expect_refused("alternatives is 21", [](Step&, Span& span) { ++span.picks[0].alternatives; });
  expect_refused("pick's slot is 2", [](Step&, Span& span) { span.picks[0].slot = 2; });
  expect_refused("two picks write slot 1", [](Step& step, Span&) { step.spans[1].picks[0].slot = 1; });
  expect_refused("reads slot 0", [](Step&, Span& span) { span.picks[0].slot = 0; });
}

TEST(CheckStep, RefusesASourceWithoutAnEncoder) {
  expect_refused("count of sources is 1", [](Step& step, Span&) { step.sources = {{{0}, {0}}}; });
  expect_refused("source length is 1", [](Step&, Span& span) { span.source_length = 1; });
}

/// An encoder-decoder's step at its limits: a first step of one search, and a later step of another.
struct SearchStep {
  std::shared_ptr<Rules> rules =
      std::make_shared<Rules>(Rules{.biases = {{32, -INFINITY}}, .bad_words = {{32, 0}}, .end_tokens = {32}});
  Pick pick{.rules = rules, .allowed = std::make_shared<std::vector<std::uint32_t>>(2)};
  Span beam{Phase::kDecode, 4, {-1}, {}, {0, 1}, {pick}, 5, {2, 3}};
  Step step{.spans = {{Phase::kPrefill, 3, {1}, {}, {0}, {Pick{}}, 1, {2}}, beam, beam},
            .sources = {{{39, 0, 0, 0, 0}, {2, 3}}, {{0, 0, 0}, {1}}},
            .searches = {{0, true, {3, 2}, 1}, {1, false, {0, 1}, 1, {{1, 32, -INFINITY}, {1, 0, 0}}, {32}}}};
  BeamStep& first = step.searches[0];
  BeamStep& later = step.searches[1];

  void check() const {
    check_step(step, {.page_tokens = 4, .pages = 4, .step_tokens = 8, .step_picks = 4, .slots = 4},
               {.vocabulary = 33, .context = 8, .source_vocabulary = 40});
  }
};

void expect_refused(const std::string& message, void (*change)(SearchStep&)) {
  SearchStep s;
  s.check();
  change(s);
  EXPECT_TRUE(fails_with<Error>([&] { s.check(); }, {message}));
}

TEST(CheckStep, RefusesEachBreachInASource) {
  expect_refused("source's token is 40", [](SearchStep& s) { s.step.sources[0].tokens[0] = 40; });
  expect_refused("source's length is 0", [](SearchStep& s) { s.step.sources[0].tokens.clear(); });
  expect_refused("source's count of pages is 1", [](SearchStep& s) { s.step.sources[0].pages.pop_back(); });
  expect_refused("count of source tokens is 9", [](SearchStep& s) { s.step.sources[1].tokens.push_back(0); });
  expect_refused("source length is 0", [](SearchStep& s) { s.step.spans[0].source_length = 0; });
  expect_refused("count of source pages is 1", [](SearchStep& s) { s.step.spans[0].source_length = 5; });
  expect_refused("page is 4", [](SearchStep& s) { s.step.spans[0].source_pages = {4}; });
}

TEST(CheckStep, RefusesEachBreachInTheRules) {
  expect_refused("biased token is 33", [](SearchStep& s) { s.rules->biases[0].token = 33; });
  expect_refused("bias is inf", [](SearchStep& s) { s.rules->biases[0].bias = INFINITY; });
  expect_refused("count of biases is 1025", [](SearchStep& s) { s.rules->biases.resize(kMaxBiases + 1); });
  expect_refused("bad word's length is 0", [](SearchStep& s) { s.rules->bad_words.emplace_back(); });
  expect_refused("bad word's token is 33", [](SearchStep& s) { s.rules->bad_words[0][0] = 33; });
  expect_refused("tokens is 4097", [](SearchStep& s) { s.rules->bad_words.emplace_back(kMaxBadWordTokens - 1); });
  expect_refused("end token is 33", [](SearchStep& s) { s.rules->end_tokens = {33}; });
  expect_refused("prompt length is -1", [](SearchStep& s) { s.step.spans[0].picks[0].sampling.prompt_length = -1; });
  expect_refused("count of words is 1", [](SearchStep& s) {
    s.step.spans[0].picks[0].allowed = std::make_shared<std::vector<std::uint32_t>>(1);
  });
}

TEST(CheckStep, RefusesEachBreachInASearch) {
  expect_refused("width is 0", [](SearchStep& s) { s.first.slots.clear(); });
  expect_refused("width is 65", [](SearchStep& s) { s.first.slots.resize(kMaxBeams + 1); });
  expect_refused("beam's slot is 4", [](SearchStep& s) { s.first.slots[1] = 4; });
  expect_refused("two picks write slot 1", [](SearchStep& s) { s.first.slots[1] = 1; });
  expect_refused("first span is 2", [](SearchStep& s) { s.later.first_span = 2; });
  expect_refused("two searches hold span 2", [](SearchStep& s) { s.first.first_span = 2; });
  expect_refused("pick of its last token", [](SearchStep& s) { s.step.spans[0].picks.clear(); });
  expect_refused("shared pages is 0", [](SearchStep& s) { s.first.shared_pages = 0; });
  expect_refused("shared pages is 2", [](SearchStep& s) { s.later.shared_pages = 2; });
  expect_refused("a decode of one token", [](SearchStep& s) { s.step.spans[2].phase = Phase::kPrefill; });
  expect_refused("beam's position is 5", [](SearchStep& s) { s.step.spans[2].position = 5; });
  expect_refused("seated beams is 1", [](SearchStep& s) { s.later.beams.pop_back(); });
  expect_refused("seated beams is 2", [](SearchStep& s) { s.first.beams = s.later.beams; });
  expect_refused("parent is 2", [](SearchStep& s) { s.later.beams[0].parent = 2; });
  expect_refused("beam's token is 33", [](SearchStep& s) { s.later.beams[0].token = 33; });
  expect_refused("both continued and overwritten", [](SearchStep& s) { s.later.beams[1].parent = 0; });
  expect_refused("count of end tokens is 65", [](SearchStep& s) { s.later.end_tokens.resize(kMaxEndTokens + 1); });
  expect_refused("diversity_rate is -1", [](SearchStep& s) { s.later.diversity_rate = -1; });
}

}  // namespace
}  // namespace unspool::test
