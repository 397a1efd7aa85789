#pragma once

// Rows of logits, and comparisons with the plain rules of backend/sampling/sampler.h, which sort and sum in double.

#include <algorithm>
#include <cmath>
#include <random>

#include "backend/sampling/beams.h"
#include "backend/sampling/sampler.h"
#include "gpu/kernel_fixture.h"

namespace unspool::test {

using Row = std::vector<float>;

class SamplerTest : public KernelTest {
 protected:
  /// Other libraries failed at some of these. The rest lie around the edge of a chunk.
  static std::vector<int> vocabularies() {
    if (kOnHarness) return {1, 3, 64, 768, 769, 3153, 7936, 31538};
    return {1, 3, 64, 768, 769, 3153, 4096, 4097, 7936, 31538, 151936, 600000};
  }

  Row normal_row(int vocabulary, float deviation) {
    std::normal_distribution<float> normal(0, deviation);
    Row row(vocabulary);
    for (float& logit : row) logit = normal(random);
    return row;
  }

  /// Its likeliest tokens often, and with repeats.
  std::vector<TokenId> history_for(const Row& row, int length) {
    const Choice likeliest = choose(row, {.alternatives = 6}, 0);
    std::vector<TokenId> history(length);
    for (TokenId& token : history) {
      const bool likely = likeliest.finite && random() % 4 != 0;
      token = likely ? likeliest.alternatives[random() % likeliest.alternatives.size()].id : below(row.size());
    }
    return history;
  }

  std::shared_ptr<const std::vector<std::uint32_t>> random_mask(int vocabulary) {
    std::vector<std::uint32_t> words((vocabulary + 31) / 32);
    for (std::uint32_t& word : words) word = random();
    return std::make_shared<const std::vector<std::uint32_t>>(std::move(words));
  }

  int below(std::size_t end) { return static_cast<int>(random() % end); }

  static void expect_close(float actual, float expected) {
    if (actual == expected) return;
    EXPECT_NEAR(actual, expected, 2e-5 + 1e-6 * std::abs(expected));
  }

  static void expect_beams(const std::vector<BeamCandidate>& actual, const std::vector<BeamCandidate>& expected) {
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      // Two beams' scores may differ by less than their rounding.
      const auto match = std::ranges::find_if(expected, [&](const BeamCandidate& beam) {
        return beam.parent == actual[i].parent && beam.token == actual[i].token;
      });
      ASSERT_NE(match, expected.end()) << "rank " << i;
      if (match->score == expected[i].score && match->parent == expected[i].parent) {
        EXPECT_EQ(actual[i].token, expected[i].token) << "rank " << i;
      }
      expect_close(actual[i].score, expected[i].score);
      expect_close(actual[i].score, match->score);
      expect_close(actual[i].logprob, match->logprob);
    }
  }

  /// The next beams must be seated from these very candidates.
  void expect_seated(const std::vector<BeamCandidate>& candidates, const BeamStep& search, const int* tokens,
                     const int* parents, const float* scores) {
    const std::vector<BeamCandidate> beams = seat_next_beams(candidates, search);
    for (int beam = 0; beam < search.width(); ++beam) {
      const int slot = search.slots[beam];
      EXPECT_EQ(std::tuple(tokens[slot], parents[slot], scores[slot]),
                std::tuple(beams[beam].token, beams[beam].parent, beams[beam].score))
          << "beam " << beam;
    }
  }

  std::mt19937 random{11};
};

}  // namespace unspool::test
