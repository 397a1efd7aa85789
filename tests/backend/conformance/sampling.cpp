// Draws against their exact distribution, which this file works out in double from the definitions alone.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backend/conformance/rig.h"
#include "backend/sampling/noise.h"
#include "backend/sampling/sampler.h"
#include "support/bigram_model.h"

namespace unspool::test {
namespace {

using Shares = std::vector<double>;
constexpr float kNever = -std::numeric_limits<float>::infinity();
constexpr int kDrawsInAStep = 256;

Shares normalised(Shares weights) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

/// Keeps each token for which `keep` holds, given the count and the mass of the likelier ones.
Shares filtered(const Shares& shares, const std::function<bool(double share, int count, double mass)>& keep) {
  Shares kept;
  for (const double share : shares) {
    int count = 0;
    double mass = 0;
    for (const double other : shares) {
      count += other > share ? 1 : 0;
      mass += other > share ? other : 0;
    }
    kept.push_back(keep(share, count, mass) ? share : 0);
  }
  return normalised(kept);
}

Shares exact_shares(const std::vector<float>& logits, const SamplingParams& sampling) {
  Shares shares;
  for (const double logit : logits) shares.push_back(std::exp(logit / sampling.temperature));
  shares = filtered(normalised(shares),
                    [&](double, int count, double) { return sampling.top_k == 0 || count < sampling.top_k; });
  shares = filtered(shares, [&](double, int, double mass) { return sampling.top_p == 1 || mass < sampling.top_p; });
  const double floor = sampling.min_p * std::ranges::max(shares);
  return filtered(shares, [&](double share, int, double) { return share >= floor; });
}

/// Pearson's test, which right draws fail once in 100,000 times. No token without a share may be drawn at all.
testing::AssertionResult passes_chi_square(const std::vector<TokenId>& draws, const Shares& shares) {
  struct Bin {
    double expected = 0;
    double observed = 0;
  };
  std::vector<Bin> tokens;
  for (const double share : shares) tokens.push_back({share * static_cast<double>(draws.size())});
  for (const TokenId token : draws) {
    if (shares.at(token) == 0) return testing::AssertionFailure() << "token " << token << " has no share";
    ++tokens[token].observed;
  }
  // Rare tokens are pooled, since the statistic needs about five draws in a bin.
  std::ranges::sort(tokens, {}, &Bin::expected);
  std::vector<Bin> bins(1);
  for (const Bin& token : tokens) {
    if (bins.back().expected >= 5) bins.emplace_back();
    bins.back().expected += token.expected;
    bins.back().observed += token.observed;
  }
  double statistic = 0;
  for (const Bin& bin : bins) statistic += std::pow(bin.observed - bin.expected, 2) / bin.expected;
  // Wilson and Hilferty's approximation of the quantile.
  const double freedom = std::max(1.0, static_cast<double>(bins.size()) - 1);
  const double limit = freedom * std::pow(1 - 2 / (9 * freedom) + 4.265 * std::sqrt(2 / (9 * freedom)), 3);
  return (statistic <= limit ? testing::AssertionSuccess() : testing::AssertionFailure())
         << "chi-square is " << statistic << " in " << bins.size() << " bins, and the limit is " << limit;
}

/// Asks the same pick after `history` again and again, as one choice of a request would at successive positions.
std::vector<TokenId> draw_many(Backend& backend, Pick pick, int count, int choice = 0,
                               const std::vector<TokenId>& history = {0}) {
  const auto length = static_cast<int>(history.size());
  pick.offset = length - 1;
  std::vector<TokenId> draws;
  while (std::ssize(draws) < count) {
    Script script{history, length, {}, {0}};
    for (auto i = static_cast<int>(draws.size()); i < count && script.picks.size() < kDrawsInAStep; ++i) {
      pick.sampling.key = draw_key(11, choice, i);
      script.picks.push_back(pick);
    }
    for (const Choice& answer : run_alone(backend, script)) draws.push_back(answer.finite ? answer.token : -1);
  }
  return draws;
}

std::vector<float> logits_with_ties() {
  std::vector<float> logits = random_logits(40, 5);
  std::vector<float> ranked = logits;
  std::ranges::sort(ranked, std::greater{});
  // The sixth largest has a twin, so top-k 6 keeps seven.
  *std::ranges::min_element(logits) = ranked[5];
  return logits;
}

TEST_P(Features, DrawsFollowEachFilterAndEachCombination) {
  const std::vector<float> logits = logits_with_ties();
  const BigramModel model(logits, {.dtype = dtype(), .varies = false});
  const auto backend = backend_for(model.program(), 1, kDrawsInAStep);
  std::vector<SamplingParams> settings = {{.temperature = 1}, {.temperature = 0.5F}, {.temperature = 3}};
  for (int filters = 1; filters < 8; ++filters) {
    const bool alone = (filters & (filters - 1)) == 0;
    settings.push_back({.temperature = alone ? 1 : 0.7F,
                        .top_k = (filters & 1) == 0 ? 0
                                 : alone            ? 6
                                                    : 14,
                        .top_p = (filters & 2) == 0 ? 1 : 0.85F,
                        .min_p = (filters & 4) == 0 ? 0 : 0.25F});
  }
  for (int i = 0; i < std::ssize(settings); ++i) {
    SCOPED_TRACE(testing::Message() << "setting " << i);
    const std::vector<TokenId> draws = draw_many(*backend, {.sampling = settings[i]}, slow() ? 96 : 4096, i);
    EXPECT_TRUE(passes_chi_square(draws, exact_shares(logits, settings[i])));
    if (slow()) continue;
    // The draws are enough to notice a temperature that is off by a factor of two.
    SamplingParams wrong = settings[i];
    wrong.temperature *= 2;
    EXPECT_FALSE(passes_chi_square(draws, exact_shares(logits, wrong)));
  }
}

TEST_P(Features, DrawsFollowThePenalisedDistribution) {
  const std::vector<float> logits = {2, -1, 1.5F, 0.5F, 3, -0.25F, 0, 1, -2};
  const BigramModel model(logits, {.dtype = dtype(), .varies = false});
  const auto backend = backend_for(model.program(), 8, kDrawsInAStep);
  const std::vector<TokenId> history = {0, 1, 2, 2, 5};
  const auto rules = std::make_shared<Rules>(Rules{.biases = {{2, 2.5F}, {8, 3}}, .bad_words = {{5, 4}}});
  const std::vector<float> penalised = {1, -2, 1, 0.5F, kNever, -1.25F, 0, 1, 1};
  for (const SamplingParams& sampling :
       {SamplingParams{.temperature = 1},
        SamplingParams{.temperature = 0.8F, .top_k = 7, .top_p = 0.9F, .min_p = 0.1F}}) {
    Pick pick{.sampling = sampling, .rules = rules};
    pick.sampling.repetition_penalty = 2;
    pick.sampling.presence_penalty = 0.5F;
    pick.sampling.frequency_penalty = 0.25F;
    pick.sampling.prompt_length = 2;
    const auto draws = draw_many(*backend, pick, slow() ? 96 : 4096, 0, history);
    EXPECT_TRUE(passes_chi_square(draws, exact_shares(penalised, sampling))) << "top_k " << sampling.top_k;
  }
}

TEST_P(Features, TheChoicesOfOneSeedAreIndependentAndRepeatable) {
  const BigramModel model({0, 0}, {.dtype = dtype(), .varies = false});
  const auto backend = backend_for(model.program(), 1, kDrawsInAStep);
  const int count = slow() ? 96 : 2048;
  const Pick coin{.sampling = {.temperature = 1}};
  std::vector<TokenId> joint = draw_many(*backend, coin, count, 0);
  EXPECT_EQ(draw_many(*backend, coin, count, 0), joint);
  for (int choice = 1; choice < 4; ++choice) {
    std::ranges::transform(joint, draw_many(*backend, coin, count, choice), joint.begin(),
                           [](TokenId earlier, TokenId token) { return 2 * earlier + token; });
  }
  EXPECT_TRUE(passes_chi_square(joint, Shares(16, 1.0 / 16)));
}

TEST_P(Features, ATokenWithoutWeightIsNeverDrawn) {
  constexpr int kVocabulary = 2100;
  constexpr TokenId kOnly = 2077;
  const int count = slow() ? 4 : 64;
  std::vector<float> logits(kVocabulary, kNever);
  logits[kOnly] = -5;
  const auto draws_from = [&](const SamplingParams& sampling) {
    const BigramModel model(logits, {.dtype = dtype(), .varies = false});
    return draw_many(*backend_for(model.program(), 1, count), {.sampling = sampling}, count);
  };
  EXPECT_EQ(draws_from({.temperature = 1, .top_k = 1 << 30}), std::vector(count, kOnly));

  // Two halves among weights that are tiny or zero, and top_p on the boundary between them.
  for (int token = 0; token < kVocabulary; token += 2) logits[token] = -45 - static_cast<float>(token) / 16;
  logits[1] = -5;
  for (const float top_p : {0.5F, 1 - 0x1p-24F, 1.F}) {
    const std::vector<TokenId> draws = draws_from({.temperature = 1, .top_p = top_p});
    EXPECT_EQ(std::ranges::count(draws, 1) + std::ranges::count(draws, kOnly), count) << "top_p " << top_p;
  }
}

TEST_P(Features, AHighTemperatureNeverDrawsBeyondTheTokenizer) {
  std::vector<float> logits(70, 20);
  std::fill_n(logits.begin(), 5, 0);
  const BigramModel model(logits, {.dtype = dtype(), .varies = false});
  const auto backend = backend_for(model.program(), 1, kDrawsInAStep, 5);
  Shares shares(logits.size());
  std::fill_n(shares.begin(), 5, 0.2);
  for (const SamplingParams& sampling : {SamplingParams{.temperature = 1e6F},
                                         SamplingParams{.temperature = 2, .top_k = 9, .top_p = 0.99F, .min_p = 0.5F}}) {
    EXPECT_TRUE(passes_chi_square(draw_many(*backend, {.sampling = sampling}, slow() ? 48 : 1024), shares));
  }
}

TEST_P(Features, ABatchOfEightSamplesAtEveryVocabularySize) {
  constexpr int kBatch = 8;
  for (const int vocabulary : kAwkwardVocabularies) {
    if (slow() && vocabulary > kLargestSlowVocabulary) continue;
    const BigramModel model(random_logits(vocabulary, 3), {dtype()});
    std::vector<Script> scripts;
    for (int row = 0; row < kBatch; ++row) {
      const Pick pick{.offset = 2,
                      .sampling = {.temperature = 1.5F,
                                   .top_k = (row & 1) == 0 ? 0 : 40,
                                   .top_p = (row & 2) == 0 ? 1 : 0.6F,
                                   .min_p = (row & 4) == 0 ? 0 : 0.1F,
                                   .key = draw_key(vocabulary, row, 0),
                                   .repetition_penalty = row % 3 == 0 ? 0.2F : 1}};
      scripts.push_back({random_tokens(3, vocabulary, row), 3, {pick}, {row}});
    }
    const std::vector<Choices> results = run_together(*backend_for(model.program(), 3, kBatch), scripts);
    for (int row = 0; row < kBatch; ++row) {
      const Script& script = scripts[row];
      const Choice expected = choose(model.logits_after(script.tokens.back()), script.picks[0], 0, script.tokens);
      EXPECT_EQ(results[row].at(0).token, expected.token) << "vocabulary " << vocabulary << ", row " << row;
      EXPECT_NEAR(results[row].at(0).logprob, expected.logprob, kRoundingTolerance);
    }
  }
}

}  // namespace
}  // namespace unspool::test
