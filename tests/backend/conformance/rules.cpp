// Rules and masks, against the plain sampler on logits that are known exactly.

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/conformance/rig.h"
#include "backend/sampling/noise.h"
#include "backend/sampling/sampler.h"
#include "base/arithmetic.h"
#include "support/bigram_model.h"

namespace unspool::test {
namespace {

/// A mask has two words, and the last two tokens have no text.
constexpr int kRuledVocabulary = 37;
constexpr int kRuledChoosable = 35;

Pick with_rules(const Rules& rules, const SamplingParams& sampling = {}) {
  return {.sampling = sampling, .rules = std::make_shared<Rules>(rules)};
}

Pick with_params(const SamplingParams& sampling) { return {.sampling = sampling}; }

Pick with_mask(Pick pick, std::vector<std::uint32_t> words) {
  pick.allowed = std::make_shared<std::vector<std::uint32_t>>(std::move(words));
  return pick;
}

class RuleOracle {
 public:
  RuleOracle(const BigramModel& model, int choosable) : model_(model), choosable_(choosable) {}

  Choice answer(const Pick& pick, std::span<const TokenId> history) const {
    return choose(model_.logits_after(history.back()), pick, choosable_, history);
  }

  /// Returns whether the pick's rules or mask made a difference.
  bool expect_answer(const Choice& choice, const Pick& pick, std::span<const TokenId> history) const {
    SCOPED_TRACE(testing::Message() << "after " << history.size() << " tokens");
    const Choice expected = answer(pick, history);
    EXPECT_TRUE(choice.finite);
    EXPECT_EQ(choice.blocked, expected.blocked);
    EXPECT_EQ(choice.token, expected.token);
    if (expected.blocked) return true;
    EXPECT_NEAR(choice.logprob, expected.logprob, 5e-5);
    EXPECT_TRUE(
        std::ranges::equal(choice.alternatives, expected.alternatives, {}, &TokenLogprob::id, &TokenLogprob::id));
    const SamplingParams& all = pick.sampling;
    return answer({.sampling = {all.temperature, all.top_k, all.top_p, all.min_p, all.key}, .forced = pick.forced},
                  history)
               .token != expected.token;
  }

 private:
  const BigramModel& model_;
  int choosable_;
};

/// One pick for each rule, each of which changes what follows the prompt, and then all rules together.
std::vector<Pick> picks_of_every_rule(const RuleOracle& oracle, const std::vector<TokenId>& prompt) {
  const auto length = static_cast<int>(prompt.size());
  std::vector<TokenId> greedy = prompt;
  for (int i = 0; i < 3; ++i) greedy.push_back(oracle.answer({}, greedy).token);
  const TokenId first = greedy[length];
  const TokenId second = greedy[length + 1];
  // The last of these is longer than the history, and the one before starts with the whole prompt.
  const std::vector<std::vector<TokenId>> long_words = {{greedy.begin(), greedy.begin() + length + 2},
                                                        std::vector<TokenId>(200, first)};
  const Rules everything{.biases = {{3, 2.5F}, {first, -1}, {20, 1}},
                         .bad_words = {{second}, {3, 20}},
                         .min_length = length + 4,
                         .end_tokens = {3}};
  const auto penalised = [&](const SamplingParams& draw) {
    return SamplingParams{.temperature = draw.temperature,
                          .top_k = draw.top_k,
                          .top_p = draw.top_p,
                          .min_p = draw.min_p,
                          .repetition_penalty = 1.3F,
                          .presence_penalty = 0.4F,
                          .frequency_penalty = 0.3F,
                          .no_repeat_ngram_size = 3,
                          .top_p_decay = 0.9F,
                          .top_p_min = 0.5F,
                          .top_p_reset = 3,
                          .prompt_length = length};
  };
  const SamplingParams nucleus{.temperature = 3, .top_p = 0.95F};
  std::vector<Pick> picks = {
      with_rules({.biases = {{first, -std::numeric_limits<float>::infinity()}, {0, 3}, {kRuledChoosable, 100}}}),
      with_params({.repetition_penalty = 1.7F, .prompt_length = length}),
      with_params({.temperature = 1, .repetition_penalty = 0.4F}),
      with_params({.presence_penalty = 2, .prompt_length = length}),
      with_params({.frequency_penalty = 0.7F, .prompt_length = length}),
      with_params({.temperature = 2, .presence_penalty = -2, .frequency_penalty = -0.5F, .prompt_length = 3}),
      with_params({.no_repeat_ngram_size = 1}),
      with_params({.no_repeat_ngram_size = 2}),
      with_params({.no_repeat_ngram_size = 4}),
      with_rules({.bad_words = {{first}}}),
      with_rules({.bad_words = {{second, first}, {prompt.back(), first, second}}}),
      with_rules({.bad_words = long_words}),
      with_rules({.min_length = length + 1, .end_tokens = {0, first}}),
      with_params({.temperature = 3, .top_p = 0.95F, .top_p_decay = 0.7F, .top_p_min = 0.2F, .prompt_length = length}),
      with_params(
          {.temperature = 3, .top_p = 0.95F, .top_p_decay = 0.3F, .top_p_reset = second, .prompt_length = length}),
      with_mask({}, {~(1U << first % 32), ~(1U << first % 32)}),
      with_mask({.sampling = nucleus}, {0x0f0f0f0f, 0x1d}),
      with_rules(everything, penalised({})),
      with_mask(with_rules(everything, penalised({.temperature = 2, .top_k = 9, .top_p = 0.9F, .min_p = 0.05F})),
                {~0x30U, ~0U})};
  picks.back().alternatives = 4;
  return picks;
}

// Where a back end takes no late masks, the same masks go with their steps.
TEST_P(Features, MasksMayFollowTheirStep) {
  constexpr int kSteps = 5;
  constexpr int kRows = 4;
  constexpr int kContext = 16;
  const BigramModel model(random_logits(kRuledVocabulary, 1), {dtype()});
  const RuleOracle oracle(model, kRuledChoosable);
  const auto backend = backend_for(model.program(), kContext, kRows, kRuledChoosable);
  const Capacity& capacity = backend->capacity();
  const int pages = ceil_div(kContext, capacity.page_tokens);

  // Rows 0 and 2 get late masks, some of them null. Row 1 has none, and row 3 is a prefill whose mask is known.
  std::vector<std::vector<Pick>> asked(kSteps);
  const auto token_of = [](int step, int row) { return 3 * step + row; };
  const auto collect = [&](int step) {
    const std::vector<Choice> choices = backend->collect();
    ASSERT_EQ(choices.size(), kRows);
    for (int row = 0; row < kRows; ++row) {
      const bool is_masked = asked[step][row].allowed != nullptr;
      const std::vector<TokenId> history{token_of(step, row)};
      EXPECT_EQ(oracle.expect_answer(choices[row], asked[step][row], history), is_masked);
    }
  };
  for (int step = 0; step < kSteps; ++step) {
    Step work;
    std::vector<SharedMask> late;
    for (int row = 0; row < kRows; ++row) {
      const std::vector<TokenId> history{token_of(step, row)};
      Pick pick{.sampling = {.temperature = row == 2 ? 2.F : 0.F, .top_k = row == 2 ? 5 : 0}};
      std::vector<std::uint32_t> words{0x55555555U << (step + row) % 2, 0x1f};
      const TokenId best = oracle.answer(pick, history).token;
      words[best / 32] &= ~(1U << best % 32);
      if (row != 1 && row != step) pick = with_mask(pick, words);
      asked[step].push_back(pick);
      if (capacity.takes_late_masks && row % 2 == 0) {
        late.push_back(std::exchange(pick.allowed, nullptr));
        pick.allowed_later = true;
      }
      work.spans.push_back({.phase = row == 3 ? Phase::kPrefill : Phase::kDecode,
                            .position = step,
                            .tokens = history,
                            .pages = page_range(row * pages, pages),
                            .picks = {pick}});
    }
    backend->submit(work);
    if (capacity.steps_in_flight > 1 && step > 0) collect(step - 1);
    if (!late.empty()) backend->supply_masks(late);
    if (capacity.steps_in_flight == 1 || step == kSteps - 1) collect(step);
  }
}

TEST_P(Features, EachRowFollowsItsOwnRulesThroughForksAndSlots) {
  constexpr int kSteps = 18;
  constexpr int kRows = 20;
  constexpr int kContext = 64;
  const BigramModel model(random_logits(kRuledVocabulary, 1), {dtype()});
  const RuleOracle oracle(model, kRuledChoosable);
  const auto backend = backend_for(model.program(), kContext, kRows, kRuledChoosable);
  const int page_tokens = backend->capacity().page_tokens;
  const int pages = ceil_div(kContext, page_tokens);

  // A whole number of pages is shared, and the next is copied.
  const std::vector<TokenId> prompt = random_tokens(35, 9, 4);
  const int length = static_cast<int>(prompt.size());
  const int shared = (length - 1) / page_tokens;
  std::vector<Pick> picks = picks_of_every_rule(oracle, prompt);
  picks.emplace_back();
  ASSERT_EQ(picks.size(), kRows);
  std::vector<Script> scripts;
  Step fork;
  for (int row = 0; row < kRows; ++row) {
    Script& script = scripts.emplace_back(Script{prompt, length, {}, page_range(row * pages, pages)});
    std::copy_n(scripts.front().pages.begin(), shared, script.pages.begin());
    if (row > 0) fork.copies.push_back({shared, script.pages[shared]});
  }
  prefill(*backend, scripts.front(), length - 1);
  backend->submit(fork);
  backend->collect();

  const auto pick_for = [&](int row, int position) {
    Pick pick = picks[row];
    pick.sampling.key = draw_key(9, row, position);
    return pick;
  };
  const std::vector<Choices> results = generate(*backend, scripts, {kSteps, pick_for, /*use_slots=*/true});
  for (int row = 0; row < kRows; ++row) {
    SCOPED_TRACE(testing::Message() << "row " << row);
    std::vector<TokenId> history = prompt;
    bool mattered = false;
    for (const Choice& choice : results[row]) {
      mattered |= oracle.expect_answer(choice, pick_for(row, static_cast<int>(history.size()) - 1), history);
      history.push_back(choice.token);
    }
    EXPECT_EQ(mattered, row < kRows - 1);
  }
}

TEST_P(Features, AHistoryEndsAtThePickedToken) {
  constexpr int kLength = 40;
  const BigramModel model(random_logits(kRuledVocabulary, 1), {dtype()});
  const RuleOracle oracle(model, kRuledChoosable);
  const auto backend = backend_for(model.program(), kLength, 1, kRuledChoosable);
  Script script{random_tokens(kLength, kRuledVocabulary, 2), kLength - 5, {}, page_range(0, backend->capacity().pages)};
  std::ranges::reverse(script.pages);
  const Pick pick =
      with_params({.repetition_penalty = 3, .frequency_penalty = 1, .no_repeat_ngram_size = 2, .prompt_length = 9});
  for (int position = 0; position < kLength; ++position) script.picks.emplace_back(pick).offset = position;

  const Choices choices = run_alone(*backend, script, {.prefill = 23, .decode = 3});
  int changed = 0;
  for (int position = 0; position < kLength; ++position) {
    changed += oracle.expect_answer(choices[position], pick, std::span(script.tokens).first(position + 1)) ? 1 : 0;
  }
  EXPECT_GT(changed, 5);
  EXPECT_TRUE(same_bits(run_alone(*backend, script), choices));
}

TEST_P(Features, RulesOfTheLargestSizeOnALongHistory) {
  constexpr int kVocabulary = 5003;
  const int length = slow() ? 300 : 2500;
  const BigramModel model(random_logits(kVocabulary, 1), {dtype()});
  const RuleOracle oracle(model, 0);
  const auto backend = backend_for(model.program(), length, 1);
  Script script{random_tokens(length, kVocabulary, 3), length, {}, page_range(0, backend->capacity().pages)};

  // Each rule strikes the likeliest tokens, and the likeliest of all with its last entry.
  const std::span<const float> logits = model.logits_after(script.tokens.back());
  std::vector<TokenId> ranking = page_range(0, kVocabulary);
  std::ranges::stable_sort(ranking, std::greater{}, [&](TokenId token) { return logits[token]; });
  Rules biased;
  for (int i = kMaxBiases - 1; i >= 0; --i) biased.biases.push_back({ranking[i], -50});
  Rules worded;
  for (int i = kMaxBadWordTokens / 2 - 1; i >= 0; --i) worded.bad_words.push_back({script.tokens.back(), ranking[i]});
  const Rules ended{.min_length = length + 1, .end_tokens = {ranking.rend() - kMaxEndTokens, ranking.rend()}};
  for (int i = 0; i < 90; ++i) {
    script.tokens[length - 3 - 3 * i] = ranking[i / 2];
    script.tokens[length - 4 - 3 * i] = script.tokens.back();
  }
  script.picks = {with_rules(biased),
                  with_rules(worded),
                  with_rules(ended),
                  with_params({.repetition_penalty = 2}),
                  with_params({.frequency_penalty = 2}),
                  with_params({.no_repeat_ngram_size = 2})};
  for (Pick& pick : script.picks) pick.offset = length - 1;
  const Choices choices = run_alone(*backend, script);
  for (std::size_t i = 0; i < choices.size(); ++i) {
    EXPECT_TRUE(oracle.expect_answer(choices[i], script.picks[i], script.tokens)) << "pick " << i;
  }
}

TEST_P(Features, ARowWithoutATokenIsBlockedAndFailsAlone) {
  const BigramModel model({3, 2, 1, 9}, {.dtype = dtype(), .varies = false});
  const auto backend = backend_for(model.program(), 3, 1, 3);
  const SamplingParams hot{.temperature = 9, .top_k = 2, .top_p = 0.9F, .min_p = 0.1F};
  SamplingParams hot_without_repeats = hot;
  hot_without_repeats.no_repeat_ngram_size = 1;
  Pick forced = with_mask(with_rules({.bad_words = {{1}}}), {0});
  forced.forced = 1;
  Script script{{0, 1, 2}, 3, {}, {0}};
  script.picks = {with_mask({}, {0}),
                  with_mask({.sampling = hot}, {0b1000}),
                  with_params({.no_repeat_ngram_size = 1}),
                  with_params(hot_without_repeats),
                  with_mask(with_rules({.bad_words = {{2}}}), {0b100}),
                  forced,
                  with_mask({.sampling = hot}, {0b100}),
                  {}};
  for (Pick& pick : script.picks) pick.offset = 2;
  const std::vector<TokenId> tokens = {0, 0, 0, 0, 0, 1, 2, 0};
  const Choices choices = run_alone(*backend, script);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    EXPECT_TRUE(choices[i].finite) << "pick " << i;
    EXPECT_EQ(choices[i].blocked, i < 5) << "pick " << i;
    EXPECT_EQ(choices[i].token, tokens[i]) << "pick " << i;
  }
}

TEST_P(Features, AGreedyRowKeepsItsBanBesideASampledRow) {
  for (const TokenId banned : {0, 2}) {
    std::vector<float> logits = {-30, -29, -31};
    logits[banned] = 30;
    const BigramModel model(logits, {.dtype = dtype(), .varies = false});
    const std::vector<Script> scripts = {{{1}, 1, {with_rules({.bad_words = {{banned}}})}, {0}},
                                         {{1}, 1, {{.sampling = {.temperature = 1, .top_p = 0.9F}}}, {1}}};
    const std::vector<Choices> results = run_together(*backend_for(model.program(), 1, 2), scripts);
    EXPECT_EQ(results[0].at(0).token, 1);
    EXPECT_EQ(results[1].at(0).token, banned);
  }
}

}  // namespace
}  // namespace unspool::test
