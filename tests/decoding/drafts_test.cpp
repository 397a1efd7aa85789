#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "decoding/speculation/draft_sizes.h"
#include "decoding/speculation/drafter.h"

namespace unspool {
namespace {

using Tokens = std::vector<TokenId>;

Tokens count_from(TokenId first, std::size_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

/// The match's length, and how many tokens follow it.
std::pair<int, std::size_t> search_naively(const Tokens& text, const Tokens& query) {
  for (int length = std::min<int>(SuffixIndex::kLongestMatch, static_cast<int>(query.size()));
       length >= SuffixIndex::kShortestMatch; --length) {
    for (auto place = std::ssize(text) - 1; place >= length; --place) {
      if (text[place] != SuffixIndex::kBreak &&
          std::equal(query.end() - length, query.end(), text.begin() + place - length)) {
        return {length, text.size() - place};
      }
    }
  }
  return {0, 0};
}

TEST(SuffixIndex, FindsWhatANaiveSearchFinds) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  std::vector<int> seen(SuffixIndex::kLongestMatch + 1);
  for (int round = 0; round < 60; ++round) {
    const int alphabet = between(1, 12);
    SuffixIndex index;
    Tokens text;
    while (text.size() < 500) {
      Tokens part(between(0, 40));
      for (TokenId& token : part) token = between(0, 60) == 0 ? SuffixIndex::kBreak : between(0, alphabet);
      if (text.size() > part.size() && between(0, 1) == 0) {
        std::copy_n(text.begin() + between(0, static_cast<int>(text.size() - part.size())), part.size(), part.begin());
      }
      for (const Tokens& query : {part, text}) {
        const SuffixIndex::Match match = index.find(query);
        ASSERT_EQ(std::pair(match.length, match.following.size()), search_naively(text, query));
        ++seen[match.length];
      }
      index.append(part);
      text.insert(text.end(), part.begin(), part.end());
    }
  }
  for (const int length : {0, 2, 9, SuffixIndex::kLongestMatch}) EXPECT_GT(seen[length], 10) << length;
}

TEST(RecentOutputs, ForgetsTheOldest) {
  RecentOutputs recent;
  recent.add(Tokens{1, 2, 3});
  recent.add(count_from(100, 3 * RecentOutputs::kHalfTokens));
  EXPECT_EQ(recent.find(Tokens{1, 2}).length, 2);
  EXPECT_EQ(recent.find(Tokens{100, 101}).length, 0);
  recent.add(Tokens{4, 5, 6});
  EXPECT_EQ(recent.find(Tokens{1, 2}).length, 0);
}

Tokens guess_after(const Settings& settings, const Tokens& output, const RecentOutputs& recent = {}) {
  Drafter drafter;
  for (const TokenId token : output) drafter.push(token);
  return drafter.guess(settings, recent, 5, 100).tokens;
}

TEST(Drafter, ContinuesThePromptALoopTheSourceOrAnotherOutput) {
  EXPECT_EQ(guess_after({.prompt = count_from(1, 9)}, {2, 3}), (Tokens{4, 5, 6, 7, 8}));
  EXPECT_EQ(guess_after({.prompt = {9}}, {1, 2, 1, 2}), (Tokens{1, 2, 1, 2, 1}));
  EXPECT_EQ(guess_after({.source = {1, 2, 3, 4}, .prompt = {0}}, {1, 2}), (Tokens{3, 4}));
  EXPECT_EQ(guess_after({.source = {1, 2, 3, 100, 4}, .prompt = {0}}, {1, 2}), Tokens{3});
  RecentOutputs recent;
  recent.add(Tokens{7, 2, 3, 50});
  recent.add(Tokens{60, 61});
  EXPECT_EQ(guess_after({.prompt = count_from(1, 9)}, {7, 2, 3}, recent), Tokens{50});
}

int draft_size(std::span<const float> chances, int rows, const RowCosts& costs) {
  return size_drafts({&chances, 1}, rows, costs).front();
}

TEST(Drafter, BacksOffWhileItsGuessesFailAndComesBack) {
  const Settings settings{.prompt = count_from(0, 100)};
  Drafter drafter;
  const auto write = [&](const Tokens& tokens) {
    int size = 0;
    for (const TokenId token : tokens) {
      drafter.push(token);
      size = draft_size(drafter.guess(settings, {}, 8, 1000).chances, 1, kCpuCosts);
    }
    return size;
  };
  EXPECT_GT(write({0, 1}), 0);
  for (TokenId first = 3; first < 60; first += 3) write({first, first + 1});
  EXPECT_EQ(write({60, 61}), 0);
  EXPECT_GT(write(count_from(62, 10)), 0);
}

TEST(DraftSizes, FollowTheChancesAndTheRoomInTheStep) {
  const std::vector<float> sure(40, 1);
  const std::vector<float> unlikely{0.15F, 0.05F};
  for (const RowCosts& costs : {kCpuCosts, kSimtCosts, kHopperCosts, kQuantisedHopperCosts, kTensorCoreCosts,
                                kQuantisedTensorCoreCosts, kQuantisedPlainCosts}) {
    EXPECT_EQ(draft_size(sure, 1, costs), costs.most_rows - 1);
    EXPECT_EQ(draft_size(sure, costs.most_rows, costs), 0);
    EXPECT_EQ(draft_size(unlikely, 1, costs), 0);
    const std::vector<std::span<const float>> both{unlikely, sure};
    EXPECT_EQ(size_drafts(both, 2, costs), (std::vector{0, costs.most_rows - 2}));
  }
}

TEST(DraftSizes, ADraftModelsStepsCountOnceForAllSequences) {
  const RowCosts free_rows{.most_rows = 16};
  const std::vector<float> chances{0.8F, 0.64F, 0.512F, 0.41F};
  const auto sizes = [&](float step_cost, int sequences) {
    const std::vector<std::span<const float>> guesses(sequences, chances);
    return size_drafts(guesses, sequences, free_rows, std::vector(sequences, step_cost));
  };
  // 1.8 / 1.4, 2.44 / 1.8, 2.952 / 2.2 and 3.362 / 2.6 tokens a step.
  EXPECT_EQ(sizes(0.4F, 1), std::vector{2});
  EXPECT_EQ(sizes(0.4F, 2), (std::vector{2, 2}));
  EXPECT_FLOAT_EQ(speed_up(chances, 0.4F, 2, free_rows), 2.44F / 1.8F);
  EXPECT_EQ(sizes(0.1F, 1), std::vector{4});
  EXPECT_EQ(sizes(0.7F, 1), std::vector{0});
}

TEST(DraftSizes, AFurtherRowCostsTheExpertsThatItAdds) {
  const RowCosts costs{.most_rows = 16, .expert_weights = 0.5F, .chosen_experts = 0.25F};
  EXPECT_FLOAT_EQ(costs.of(1), 1);
  EXPECT_FLOAT_EQ(costs.of(2), 0.5F + 0.5F * 1.75F);
  EXPECT_FLOAT_EQ(costs.of(1000), 0.5F + 0.5F * 4);
}

}  // namespace
}  // namespace unspool
