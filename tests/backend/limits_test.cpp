#include <cmath>
#include <limits>

#include "backend/cache_budget.h"
#include "backend/checks.h"
#include "support/expect_error.h"

namespace unspool::test {
namespace {

const CacheBudget kBudget{.device = "cuda:0",
                          .available_bytes = 100'000'000,
                          .weight_bytes = 50'000'000,
                          .workspace_bytes = 10'000'000,
                          .page_tokens = 16,
                          .page_bytes = 1'000'000};

TEST(CacheBudget, TakesTheSmallestLimit) {
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .max_batch = 4}), 12);
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .max_batch = 100}), 40);
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .max_batch = 100, .memory = 67'500'000}), 7);
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .max_batch = 100, .memory = 900'000'000}), 40);
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .max_batch = 100, .cache_tokens = 65}), 5);
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .max_batch = 100, .cache_tokens = 1}), 3);
  EXPECT_EQ(cache_pages(kBudget, {.context = 33, .cache_tokens = std::numeric_limits<std::size_t>::max()}), 3);
  EXPECT_EQ(cache_pages(kBudget, {.context = 640}), 40);
}

TEST(CacheBudget, TellsACallerTheContextThatWouldFit) {
  try {
    cache_pages(kBudget, {.context = 4096});
    FAIL() << "a context that does not fit went through";
  } catch (const CacheShortfall& shortfall) {
    EXPECT_EQ(shortfall.fitting_context, 640);
  }
}

TEST(CacheBudget, SaysWhatDoesNotFit) {
  EXPECT_TRUE(fails_with<Error>([] { cache_pages(kBudget, {.context = 641}); },
                                {"needs 101 MB", "50 MB of weights", "cuda:0 has 100 MB", "context of 640 would fit"}));
  EXPECT_TRUE(fails_with([] { cache_pages(kBudget, {.context = 16, .memory = 1000}); }, {"61 MB", "limited to 1 kB"}));
}

TEST(CheckOptions, NamesTheOption) {
  const Program program{.max_context = 64};
  EXPECT_NO_THROW(check_options({.context = 64}, program));
  EXPECT_TRUE(fails_with([&] { check_options({.context = 65}, program); }, {"context", "64", "65"}));
  EXPECT_TRUE(fails_with([&] { check_options({.context = 8, .max_batch = 0}, program); }, {"max_batch"}));
}

/// Changes a step that is at every limit, and expects that to be refused.
void expect_refused(const std::string& message, void (*change)(Step& step, Span& span)) {
  const auto check = [](const Step& step) {
    check_step(step, {.page_tokens = 4, .pages = 3, .step_tokens = 4, .step_picks = 2, .slots = 2},
               {.vocabulary = 10, .context = 8});
  };
  const Pick pick{.offset = 2, .forced = 9, .alternatives = kMaxAlternatives, .slot = 1};
  Step step{{{0, 2}},
            {{Role::kPrompt, 5, {9, 0, 1}, 1, {2, 0}, {pick}}, {Role::kGenerated, 0, {-1}, 0, {1}, {Pick{}}}}};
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
  expect_refused("temperature is nan", [](Step&, Span& span) { span.picks[0].sampling.temperature = std::nanf(""); });
  expect_refused("top_p is 2", [](Step&, Span& span) { span.picks[0].sampling.top_p = 2; });
  expect_refused("top_k is -1", [](Step&, Span& span) { span.picks[0].sampling.top_k = -1; });
  expect_refused("two picks write slot 1", [](Step& step, Span&) { step.spans[1].picks[0].slot = 1; });
  expect_refused("reads slot 0", [](Step&, Span& span) { span.picks[0].slot = 0; });
}

}  // namespace
}  // namespace unspool::test
