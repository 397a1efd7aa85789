#include "backend/sampling/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "backend/sampling/beams.h"
#include "backend/sampling/noise.h"
#include "backend/sampling/row_rules.h"

namespace unspool {
namespace {

using Floats = std::vector<float>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Floats logs_of(Floats probabilities) {
  for (float& p : probabilities) p = std::log(p) + 7;
  return probabilities;
}

/// Each token's share of many draws is within four standard errors of its weight's. A weight of 0 is never drawn.
void expect_draws(const Floats& logits, SamplingParams sampling, const Floats& weights, int choosable = 0) {
  constexpr int kDraws = 20000;
  std::vector<int> counts(logits.size());
  for (int i = 0; i < kDraws; ++i) {
    sampling.key = draw_key(3, 0, i);
    ++counts[choose(logits, {.sampling = sampling}, choosable).token];
  }
  double total = 0;
  for (const float weight : weights) total += weight;
  for (std::size_t token = 0; token < counts.size(); ++token) {
    const double p = weights[token] / total;
    EXPECT_NEAR(counts[token], p * kDraws, 4 * std::sqrt(p * (1 - p) * kDraws)) << "token " << token;
  }
}

TEST(Sampler, GreedyAndAlternativesGiveTiesToTheLowerId) {
  const Choice choice = choose(logs_of({0.1F, 0.35F, 0.1F, 0.35F, 0.1F}), {.alternatives = 4}, 0);
  EXPECT_EQ(choice.token, 1);
  EXPECT_NEAR(choice.logprob, std::log(0.35), 1e-6);
  std::vector<TokenId> ids;
  ids.reserve(choice.alternatives.size());
  for (const TokenLogprob& other : choice.alternatives) ids.push_back(other.id);
  ASSERT_EQ(ids, (std::vector<TokenId>{1, 3, 0, 2}));
  EXPECT_NEAR(choice.alternatives.back().logprob, std::log(0.1), 1e-6);
}

TEST(Sampler, UnchoosableTokensAreScoredButNeverOffered) {
  const Floats logits = logs_of({0.1F, 0.2F, 0.7F});
  const Choice choice = choose(logits, {.alternatives = kMaxAlternatives}, 2);
  EXPECT_EQ(choice.token, 1);
  EXPECT_NEAR(choice.logprob, std::log(0.2), 1e-6);
  EXPECT_EQ(choice.alternatives.size(), 2);
  EXPECT_NEAR(choose(logits, {.forced = 2}, 2).logprob, std::log(0.7), 1e-6);
  expect_draws(logits, {.temperature = 1e6F}, {1, 1, 0}, 2);
}

TEST(Sampler, DrawsFollowTheFilteredDistribution) {
  const Floats logits = logs_of({0.1F, 0.4F, 0, 0.2F, 0.1F, 0.15F, 0.05F});
  expect_draws(logits, {.temperature = 1}, {10, 40, 0, 20, 10, 15, 5});
  expect_draws(logits, {.temperature = 0.5F}, {100, 1600, 0, 400, 100, 225, 25});
  expect_draws(logits, {.temperature = 1, .top_k = 2}, {0, 40, 0, 20, 0, 0, 0});
  expect_draws(logits, {.temperature = 1, .top_p = 0.7F}, {0, 40, 0, 20, 0, 15, 0});
  // Ties at a threshold stay.
  expect_draws(logits, {.temperature = 1, .top_k = 4}, {10, 40, 0, 20, 10, 15, 0});
  // Top-p sees what top-k and the temperature leave.
  expect_draws(logits, {.temperature = 1, .top_k = 3, .top_p = 0.7F}, {0, 40, 0, 20, 0, 0, 0});
  expect_draws(logits, {.temperature = 0.5F, .top_p = 0.7F}, {0, 1600, 0, 400, 0, 0, 0});
}

TEST(Sampler, ExtremeSettingsGiveTheLikeliestToken) {
  expect_draws({-kInfinity, 3, -kInfinity}, {.temperature = 1, .top_k = 1 << 30}, {0, 1, 0});
  expect_draws({1, 3, 2}, {.temperature = 1, .top_p = 0}, {0, 1, 0});
  expect_draws({1, 3, 2}, {.temperature = 1e-44F, .top_p = 0.5F}, {0, 1, 0});
}

TEST(Sampler, ARowThatIsNotFiniteFails) {
  for (const Floats& row : {Floats{1, 2, std::nanf("")}, Floats{1, kInfinity, 2}, Floats{-kInfinity, -kInfinity, 1}}) {
    EXPECT_EQ(choose(row, {.alternatives = 2}, 2), Choice{.finite = false});
  }
}

using Tokens = std::vector<TokenId>;

Pick ruled_by(const Rules& rules) { return {.rules = std::make_shared<Rules>(rules)}; }

Floats after_rules(Floats row, const Rules& rules, const Tokens& history, const SamplingParams& params = {}) {
  apply_rules(row, {.sampling = params, .rules = std::make_shared<Rules>(rules)}, history);
  return row;
}

TEST(Rules, PenaltiesFollowTheBiasAndCountATokenOnce) {
  EXPECT_EQ(after_rules({4, -4, 1, 8}, {.biases = {{2, -3}}}, {0, 1, 0, 2, 1}, {.repetition_penalty = 2}),
            (Floats{2, -8, -4, 8}));
  EXPECT_EQ(after_rules({0, 0, 0}, {}, {0, 1, 1, 2, 2},
                        {.presence_penalty = 1, .frequency_penalty = 0.25F, .prompt_length = 2}),
            (Floats{0, -1.25F, -1.5F}));
}

TEST(Rules, ATinyPenaltyStillLeavesADraw) {
  const Pick pick{.sampling = {.temperature = 1, .top_p = 0.5F, .repetition_penalty = 1e-44F}};
  EXPECT_EQ(choose(Floats{9, 1, 9}, pick, 0, Tokens{1}).token, 1);
}

/// Whether `token` would complete a bad word or a repeated n-gram, by looking at the sequence with it.
bool completes_a_ban(Tokens sequence, TokenId token, const Rules& rules, int size) {
  sequence.push_back(token);
  const auto ends_with = [&](const Tokens& word) {
    return std::mismatch(word.rbegin(), word.rend(), sequence.rbegin(), sequence.rend()).first == word.rend();
  };
  if (std::ranges::any_of(rules.bad_words, ends_with)) return true;
  if (size == 0 || size > std::ssize(sequence)) return false;
  return std::search(sequence.begin(), sequence.end(), sequence.end() - size, sequence.end()) != sequence.end() - size;
}

TEST(Rules, BansAreTheTokensThatWouldCompleteAWordOrRepeatAnNgram) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto tokens = [&](std::size_t longest) {
    Tokens drawn(1 + random() % longest);
    for (TokenId& token : drawn) token = static_cast<TokenId>(random() % 3);
    return drawn;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const Tokens history = tokens(trial % 2 == 0 ? 4 : 20);
    const Rules rules{.bad_words = {tokens(5)}};
    const Floats row = after_rules({0, 0, 0}, rules, history, {.no_repeat_ngram_size = trial % 5});
    for (const TokenId token : {0, 1, 2}) {
      ASSERT_EQ(row[token], completes_a_ban(history, token, rules, trial % 5) ? -kInfinity : 0) << "trial " << trial;
    }
  }
}

TEST(Rules, EndTokensReturnAtTheMinimumLength) {
  const Rules rules{.min_length = 3, .end_tokens = {0, 2}};
  EXPECT_EQ(after_rules({1, 2, 3}, rules, {1, 1}), (Floats{-kInfinity, 2, -kInfinity}));
  EXPECT_EQ(after_rules({1, 2, 3}, rules, {1, 1, 1}), (Floats{1, 2, 3}));
}

TEST(Rules, TopPDecaysToItsFloorAndIsResetByAGeneratedToken) {
  Pick pick{
      .sampling = {.top_p = 0.75F, .top_p_decay = 0.5F, .top_p_min = 0.125F, .top_p_reset = 7, .prompt_length = 2}};
  const auto top_p = [&](const Tokens& history) { return sampling_after(pick, history).top_p; };
  EXPECT_EQ(top_p({7, 1}), 0.75F);
  EXPECT_EQ(top_p({7, 1, 1, 1}), 0.1875F);
  EXPECT_EQ(top_p({7, 1, 1, 1, 1}), 0.125F);
  EXPECT_EQ(top_p({7, 1, 1, 1, 7}), 0.75F);
  EXPECT_EQ(top_p({7, 1, 7, 1, 7, 1}), 0.375F);
  pick.sampling.top_p = 0.0625F;
  EXPECT_EQ(top_p({7, 1, 1}), 0.0625F);
}

TEST(Rules, LeaveTheReportedProbabilitiesAlone) {
  Pick pick = ruled_by({.biases = {{0, 9}}, .bad_words = {{2}}});
  pick.alternatives = 1;
  const Choice choice = choose(logs_of({0.1F, 0.2F, 0.7F}), pick, 0, Tokens{1});
  EXPECT_EQ(choice.token, 0);
  EXPECT_NEAR(choice.logprob, std::log(0.1), 1e-6);
  EXPECT_EQ(choice.alternatives.at(0).id, 2);
}

using Beams = std::vector<BeamCandidate>;

TEST(Beams, ABestChildStaysAndTheOthersTakeTheFreeBeams) {
  EXPECT_EQ(seat_beams(Beams{{2, 10, -1}, {2, 11, -2}, {0, 12, -3}, {2, 13, -4}}, 5),
            (Beams{{0, 12, -3}, {2, 11, -2}, {2, 10, -1}, {2, 13, -4}, {4, 0, -kInfinity}}));
}

TEST(Beams, OnlyTheBestThatDoNotEndGoOn) {
  EXPECT_EQ(
      seat_next_beams(Beams{{0, 9, -1}, {1, 3, -2}, {1, 4, -3}, {0, 5, -4}}, {.slots = {0, 1}, .end_tokens = {9}}),
      (Beams{{1, 4, -3}, {1, 3, -2}}));
}

TEST(Beams, DiversityChangesTheOrderButNoScore) {
  const Beams children = {{0, 1, -1}, {0, 9, -2}, {0, 2, -3}, {1, 3, -2.5F}, {1, 4, -6}};
  BeamStep search{.slots = {0, 1}, .end_tokens = {9}};
  EXPECT_EQ(rank_candidates(children, search), (Beams{{0, 1, -1}, {0, 9, -2}, {1, 3, -2.5F}, {0, 2, -3}}));
  // The end token no longer ranks within the width, but still costs its later sibling a rank.
  search.diversity_rate = 4;
  EXPECT_EQ(rank_candidates(children, search), (Beams{{0, 1, -1}, {1, 3, -2.5F}, {1, 4, -6}, {0, 2, -3}}));
}

}  // namespace
}  // namespace unspool
