#include "backend/selection.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "backend/noise.h"

namespace unspool {
namespace {

using Floats = std::vector<float>;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Floats logs_of(Floats probabilities) {
  for (float& p : probabilities) p = std::log(p) + 7;
  return probabilities;
}

/// Each token's share of many draws is within four standard errors of its weight's. A weight of 0 is never drawn.
void expect_draws(const Floats& logits, Sampling sampling, const Floats& weights, int choosable = 0) {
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

TEST(Selection, GreedyAndAlternativesGiveTiesToTheLowerId) {
  const Choice choice = choose(logs_of({0.1F, 0.35F, 0.1F, 0.35F, 0.1F}), {.alternatives = 4}, 0);
  EXPECT_EQ(choice.token, 1);
  EXPECT_NEAR(choice.logprob, std::log(0.35), 1e-6);
  std::vector<TokenId> ids;
  ids.reserve(choice.alternatives.size());
  for (const TokenLogprob& other : choice.alternatives) ids.push_back(other.id);
  ASSERT_EQ(ids, (std::vector<TokenId>{1, 3, 0, 2}));
  EXPECT_NEAR(choice.alternatives.back().logprob, std::log(0.1), 1e-6);
}

TEST(Selection, UnchoosableTokensAreScoredButNeverOffered) {
  const Floats logits = logs_of({0.1F, 0.2F, 0.7F});
  const Choice choice = choose(logits, {.alternatives = kMaxAlternatives}, 2);
  EXPECT_EQ(choice.token, 1);
  EXPECT_NEAR(choice.logprob, std::log(0.2), 1e-6);
  EXPECT_EQ(choice.alternatives.size(), 2);
  EXPECT_NEAR(choose(logits, {.forced = 2}, 2).logprob, std::log(0.7), 1e-6);
  expect_draws(logits, {.temperature = 1e6F}, {1, 1, 0}, 2);
}

TEST(Selection, DrawsFollowTheFilteredDistribution) {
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

TEST(Selection, ExtremeSettingsGiveTheLikeliestToken) {
  expect_draws({-kInfinity, 3, -kInfinity}, {.temperature = 1, .top_k = 1 << 30}, {0, 1, 0});
  expect_draws({1, 3, 2}, {.temperature = 1, .top_p = 0}, {0, 1, 0});
  expect_draws({1, 3, 2}, {.temperature = 1e-44F, .top_p = 0.5F}, {0, 1, 0});
}

TEST(Selection, ARowThatIsNotFiniteFails) {
  for (const Floats& row : {Floats{1, 2, std::nanf("")}, Floats{1, kInfinity, 2}, Floats{-kInfinity, -kInfinity, 1}}) {
    EXPECT_EQ(choose(row, {.alternatives = 2}, 2), Choice{.finite = false});
  }
}

}  // namespace
}  // namespace unspool
