// Agreement with transformers is tested through the command line. Here: what is settled, and the ends of the ranges.

#include "decoding/beam/beam_search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace unspool {
namespace {

using Ids = std::vector<TokenId>;

bool take_step(BeamSearch& search, const std::vector<BeamCandidate>& candidates) {
  std::vector<Choice> choices(search.settings().width);
  choices.front().candidates = candidates;
  return search.advance(choices);
}

Ids settled_ids(BeamSearch& search) {
  Ids ids;
  while (const BeamToken* token = search.settle()) ids.push_back(token->id);
  return ids;
}

TEST(BeamSearch, SettlesWhatRunningAndFinishedBeamsShare) {
  const Ids end = {9};
  BeamSearch search({.width = 2}, 10, end);
  take_step(search, {{0, 1, -1}, {0, 2, -2}});
  EXPECT_EQ(settled_ids(search), Ids{});
  take_step(search, {{1, 3, -2}, {1, 9, -3}, {1, 4, -4}});
  EXPECT_EQ(settled_ids(search), Ids{2});
  take_step(search, {{0, 5, -5}, {0, 6, -6}});
  EXPECT_EQ(settled_ids(search), Ids{}) << "2 9 may still win";
}

TEST(BeamSearch, SettledTokensAndTheRestJoinToEachResult) {
  std::mt19937 random(1);
  const Ids end = {0};
  std::size_t settled_early = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const int width = 2 + trial % 4;
    BeamSearch search({.width = width, .early_stopping = EarlyStopping::kNever}, 30, end);
    std::vector<Ids> histories(1);
    std::vector<Ids> offered;
    Ids settled;
    for (float score = 0;;) {
      std::vector<BeamCandidate> candidates;
      for (int i = 0; i < 2 * width; ++i) {
        const auto parent = static_cast<int>(random() % histories.size());
        offered.push_back(histories[parent]);
        offered.back().push_back(i == 1 && random() % 9 == 0 ? 0 : static_cast<TokenId>(offered.size()));
        // The log-probability names the whole history.
        candidates.push_back({parent, offered.back().back(), score -= 0.1F, static_cast<float>(offered.size() - 1)});
      }
      if (!take_step(search, candidates)) break;
      histories.clear();
      for (const BeamCandidate& beam : search.beams()) histories.push_back(offered[std::lround(beam.logprob)]);
      std::ranges::copy(settled_ids(search), std::back_inserter(settled));
    }
    settled_early += settled.size();
    ASSERT_EQ(std::ssize(search.finished()), width);
    for (const BeamSearch::Finished& result : search.finished()) {
      const std::vector<BeamToken> rest = search.tokens_of(result);
      Ids whole = settled;
      for (const BeamToken& token : rest) whole.push_back(token.id);
      ASSERT_EQ(whole, offered[std::lround(rest.back().logprob)]);
    }
  }
  EXPECT_GT(settled_early, 500U);
}

TEST(BeamSearch, AnExtremeLengthPenaltyLeavesScoresFinite) {
  for (const double penalty : {-1e300, 1e300}) {
    BeamSearch search({.width = 2, .length_penalty = penalty}, 2, {});
    take_step(search, {{0, 1, 0}, {0, 2, -50}});
    ASSERT_FALSE(take_step(search, {{0, 1, 0}, {1, 2, -50}}));
    EXPECT_EQ(search.finished().at(0).score, 0);
    EXPECT_TRUE(std::isfinite(search.finished().at(1).score));
  }
}

}  // namespace
}  // namespace unspool
