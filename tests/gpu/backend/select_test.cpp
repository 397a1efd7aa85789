// The selection kernels against the plain rule in backend/selection.h.

#include <cmath>
#include <random>

#include "backend/cuda/pass.h"
#include "backend/noise.h"
#include "backend/selection.h"
#include "gpu/backend/tiers.h"

namespace unspool::cuda {
namespace {

using Logits = std::vector<float>;

class SelectTest : public test::KernelTest {
 protected:
  /// Runs every pick on every row in one launch.
  void expect_plain_choices(const std::vector<Logits>& rows, const std::vector<Pick>& picks, int choosable) {
    const auto vocabulary = static_cast<int>(rows[0].size());
    Span span{.tokens = {0}, .pages = {0}};
    Logits logits;
    for (const Logits& row : rows) {
      for (Pick pick : picks) {
        pick.sampling.key = draw_key(3, 0, draws_++);
        span.picks.push_back(pick);
        logits.insert(logits.end(), row.begin(), row.end());
        logits.resize(logits.size() + padded(vocabulary) - vocabulary, NAN);
      }
    }
    const Pass pass = make_passes({.spans = {span}}, {.choosable_tokens = choosable}).at(0);
    const PassShape shape = pass.shape();
    gpu::Carver measure;
    SelectScratch::carve(measure, shape.picks, vocabulary);
    gpu::Carver carver(zeros(measure.bytes()));
    const SelectScratch scratch = SelectScratch::carve(carver, shape.picks, vocabulary);
    auto* on_device = upload(std::vector<PickResult>(shape.picks));
    select_tokens(
        queue, {shape.sampling, shape.top_k, shape.top_p, shape.alternatives},
        {upload(logits), vocabulary, choosable, upload(pass.picks), shape.picks, scratch, nullptr, on_device});

    const std::vector<PickResult> results = download(on_device, shape.picks);
    for (std::size_t i = 0; i < results.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "vocabulary " << vocabulary << ", row " << i / picks.size() << ", pick "
                                      << i % picks.size());
      expect_equal(results[i], choose(rows[i / picks.size()], span.picks[i], choosable));
    }
  }

  Logits normal_logits(int vocabulary, float deviation) {
    std::normal_distribution<float> normal(0, deviation);
    Logits logits(vocabulary);
    for (float& logit : logits) logit = normal(random_);
    return logits;
  }

 private:
  static void expect_equal(Candidate actual, TokenLogprob expected) {
    EXPECT_EQ(actual.token, expected.id);
    if (actual.value != expected.logprob) {
      EXPECT_NEAR(actual.value, expected.logprob, 2e-5);
    }
  }

  static void expect_equal(const PickResult& actual, const Choice& expected) {
    ASSERT_EQ(actual.chosen.token >= 0, expected.finite);
    if (!expected.finite) return;
    expect_equal(actual.chosen, {expected.token, expected.logprob});
    for (std::size_t rank = 0; rank < expected.alternatives.size(); ++rank) {
      expect_equal(actual.alternatives[rank], expected.alternatives[rank]);
    }
  }

  std::mt19937 random_{11};
  int draws_ = 0;
};

std::vector<Pick> every_rule() {
  return {{.alternatives = 3},
          {.forced = 0},
          {.sampling = {.temperature = 1}},
          {.sampling = {.temperature = 50, .top_k = 5}},
          {.sampling = {.temperature = 1, .top_k = 1 << 30}},
          {.sampling = {.temperature = 1.5F, .top_p = 0.3F}},
          {.sampling = {.temperature = 2, .top_k = 40, .top_p = 0.6F}},
          {.sampling = {.temperature = 1, .top_p = 0}},
          {.sampling = {.temperature = 1e-30F}}};
}

TEST_F(SelectTest, FollowsTheRuleAtEveryVocabularySize) {
  std::vector<int> sizes = {1, 3, 64, 769, 3153};
  if (!test::kOnHarness) sizes.insert(sizes.end(), {768, 2048, 2049, 7936, 31538, 151936, 600000});
  for (const int vocabulary : sizes) {
    std::vector<Logits> rows(test::kOnHarness ? 1 : 4);
    for (Logits& row : rows) row = normal_logits(vocabulary, 3);
    expect_plain_choices(rows, every_rule(), vocabulary);
  }
}

TEST_F(SelectTest, NeverChoosesBeyondTheTokenizer) {
  Logits logits = normal_logits(2100, 1);
  std::fill(logits.begin() + 7, logits.end(), 9.0F);
  std::vector<Pick> picks = every_rule();
  picks.push_back({.alternatives = kMaxAlternatives});
  expect_plain_choices({logits}, picks, 7);
}

TEST_F(SelectTest, KeepsTiesAndFailsOnlyTheRowsThatAreNotFinite) {
  const int vocabulary = 2100;
  const auto with = [&](float rest, float one) {
    Logits logits(vocabulary, rest);
    logits[2077] = one;
    return logits;
  };
  Logits ties = normal_logits(vocabulary, 1);
  for (float& logit : ties) logit = std::round(logit);
  expect_plain_choices({ties, with(-0.0F, 0), with(-INFINITY, -5), with(-80, 0), with(0, NAN), with(0, INFINITY),
                        with(-INFINITY, -INFINITY)},
                       every_rule(), vocabulary);
}

}  // namespace
}  // namespace unspool::cuda
