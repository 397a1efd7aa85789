#include "backend/conformance/naive_search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/sampling/row_rules.h"

namespace unspool::test {
namespace {

constexpr float kImpossible = -std::numeric_limits<float>::infinity();
/// Saves time at large vocabularies. It is more than any search has candidates and end tokens.
constexpr std::size_t kChildrenKept = 2 * kMaxBeams + kMaxEndTokens + 8;

struct RankedChild {
  BeamCandidate candidate;
  float key = 0;
  bool ends = false;
};

std::vector<float> log_softmax(std::vector<float> row) {
  double sum = 0;
  for (const double value : row) sum += std::exp(value);
  const double normaliser = std::log(sum);
  for (float& value : row) value = sum > 0 ? static_cast<float>(value - normaliser) : kImpossible;
  return row;
}

void add_children(std::vector<RankedChild>& children, const NaiveSearch& naive, const Search& search, const Pick& pick,
                  const Beam& beam, int index) {
  const std::vector<float> logprobs = log_softmax(naive.logits(beam.tokens));
  std::vector<float> gains = logprobs;
  apply_rules(gains, pick, beam.tokens);
  if (search.renormalize) gains = log_softmax(gains);
  if (naive.choosable_tokens > 0) std::fill(gains.begin() + naive.choosable_tokens, gains.end(), kImpossible);
  if (pick.forced) {
    std::ranges::fill(gains, kImpossible);
    gains[*pick.forced] = 0;
  }

  std::vector<float> best = gains;
  const auto last = best.begin() + static_cast<std::ptrdiff_t>(std::min(kChildrenKept, best.size()) - 1);
  std::partial_sort(best.begin(), last + 1, best.end(), [](float a, float b) { return a > b; });
  const float floor = *last;
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < static_cast<TokenId>(gains.size()); ++token) {
    if (gains[token] >= floor && gains[token] > kImpossible) tokens.push_back(token);
  }
  std::stable_sort(tokens.begin(), tokens.end(), [&](TokenId a, TokenId b) { return gains[a] > gains[b]; });
  float rank = 0;
  for (const TokenId token : tokens) {
    const float score = beam.score + gains[token];
    children.push_back({{index, token, score, logprobs[token]},
                        score - search.diversity_rate * rank++,
                        std::ranges::count(search.end_tokens, token) > 0});
  }
}

/// Each candidate must be the best that is left, within the tolerance.
void expect_ranking(const std::vector<BeamCandidate>& candidates, std::vector<RankedChild> left, int width,
                    float tolerance) {
  std::sort(left.begin(), left.end(), [](const RankedChild& a, const RankedChild& b) { return a.key < b.key; });
  int rank = 0;
  for (const BeamCandidate& candidate : candidates) {
    const auto found = std::find_if(left.rbegin(), left.rend(), [&](const RankedChild& child) {
      return child.candidate.parent == candidate.parent && child.candidate.token == candidate.token;
    });
    ASSERT_TRUE(found != left.rend()) << "rank " << rank << " is token " << candidate.token << " after beam "
                                      << candidate.parent;
    ASSERT_NEAR(candidate.logprob, found->candidate.logprob, tolerance) << "rank " << rank;
    ASSERT_NEAR(candidate.score, found->candidate.score, 2 * tolerance) << "rank " << rank;
    ASSERT_NEAR(found->key, left.back().key, 2 * tolerance) << "rank " << rank;
    left.erase(std::next(found).base());
    if (++rank == width) std::erase_if(left, [](const RankedChild& child) { return child.ends; });
  }
  ASSERT_TRUE(rank == 2 * width || (rank < 2 * width && left.empty())) << "there are " << rank << " candidates";
}

}  // namespace

void NaiveSearch::expect_agreement(const Search& search, const Trace& trace) const {
  ASSERT_EQ(std::ssize(trace), search.steps);
  std::vector<Beam> beams = {{search.prompt}};
  for (int step = 0; step < search.steps; ++step) {
    SCOPED_TRACE(testing::Message() << "width " << search.width << ", prompt of " << search.prompt.size() << ", step "
                                    << step);
    std::vector<RankedChild> children;
    for (int index = 0; index < std::ssize(beams); ++index) {
      const Choice& choice = trace[step].at(index);
      ASSERT_TRUE(choice.finite && !choice.blocked && choice.token == 0 && choice.logprob == 0) << "beam " << index;
      ASSERT_TRUE(index == 0 || choice.candidates.empty()) << "beam " << index;
      if (beams[index].score > kImpossible)
        add_children(children, *this, search, search.pick_at(step), beams[index], index);
    }
    ASSERT_NO_FATAL_FAILURE(expect_ranking(trace[step].front().candidates, children, search.width, tolerance));
    beams = advance(beams, trace[step].front().candidates, search);
  }
}

}  // namespace unspool::test
