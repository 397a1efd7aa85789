// The self-test passes on a sound device, and blames the right family on a faulty one.

#include "unspool/self_test.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "engine/fake_gpu.h"
#include "unspool/error.h"

namespace unspool::testing {
namespace {

using Choices = std::vector<Choice>;
using Names = std::vector<std::string>;

class SelfTestOnGpu : public ::testing::Test {
 protected:
  void SetUp() override { fake_gpu() = {}; }
  void TearDown() override { fake_gpu() = {}; }

  /// The first word of each check that fails where `fault` changes the results of the mma tier.
  static Names failures(const std::function<void(const Step&, Choices&)>& fault) {
    fake_gpu().on_collect = [&](int /*step*/, Choices& choices) {
      if (fake_gpu().tier == Tier::kMma) fault(fake_gpu().steps.back(), choices);
    };
    const SelfTest test = self_test_gpu(0);
    EXPECT_EQ(test.tiers.at(0).checks.size(), 9U);
    for (const SelfCheck& check : test.tiers.at(0).checks) EXPECT_EQ(check.failure, "") << check.name;
    EXPECT_EQ(test.tiers.at(1).tier, "mma");
    EXPECT_EQ(test.tiers.at(1).dtypes, (Names{"f16", "bf16"}));
    Names names;
    for (const SelfCheck& check : test.tiers.at(1).checks) {
      if (!check.passed()) names.push_back(check.name.substr(0, check.name.find(' ')));
    }
    return names;
  }
};

TEST_F(SelfTestOnGpu, FindsWrongNumbersInEachPhase) {
  const auto shift = [](Phase phase) {
    return [phase](const Step& step, Choices& choices) {
      if (step.spans.size() == 1 && step.spans[0].phase == phase && step.spans[0].picks[0].forced) {
        choices.back().logprob += 0.05F;
      }
    };
  };
  EXPECT_EQ(failures(shift(Phase::kPrefill)), (Names{"prompt", "same", "experts", "sliding", "latent"}));
  EXPECT_EQ(failures(shift(Phase::kDecode)), (Names{"decoding", "same", "experts", "sliding", "latent"}));
}

TEST_F(SelfTestOnGpu, FindsANanInOneRowOfABatch) {
  const auto fault = [](const Step& step, Choices& choices) {
    if (step.spans.size() == 9) choices[7].logprob = NAN;
  };
  EXPECT_EQ(failures(fault), (Names{"batched", "experts", "sliding", "latent"}));
}

TEST_F(SelfTestOnGpu, FindsASamplerThatIsAlwaysGreedy) {
  const auto fault = [](const Step& step, Choices& choices) {
    if (!step.searches.empty() || step.spans[0].picks.empty() || step.spans[0].picks[0].forced) return;
    std::ranges::fill(choices, Choice(choices.front()));
  };
  EXPECT_EQ(failures(fault), Names{"sampling"});
}

TEST_F(SelfTestOnGpu, FindsOneBitThatDependsOnTheBatch) {
  const auto fault = [](const Step& step, Choices& choices) {
    if (step.spans.size() > 1) choices.back().logprob = std::nextafter(choices.back().logprob, 0.F);
  };
  EXPECT_EQ(failures(fault), (Names{"same", "experts", "sliding", "latent"}));
}

TEST_F(SelfTestOnGpu, FindsABeamWithAWrongScore) {
  const auto fault = [](const Step& step, Choices& choices) {
    if (!step.searches.empty() && !step.searches[0].is_first) choices[0].candidates.back().score -= 0.05F;
  };
  EXPECT_EQ(failures(fault), Names{"encoders"});
}

TEST_F(SelfTestOnGpu, FindsWrongNumbersInRecurrentLayersOrWindowsAlone) {
  const auto fault = [](const Step& step, Choices& choices) {
    const Span& last = step.spans.back();
    if (step.spans.size() == 9 && (last.state > 0 || !last.window_pages.empty())) choices.back().logprob += 0.5F;
  };
  EXPECT_EQ(failures(fault), (Names{"experts", "sliding"}));
}

TEST_F(SelfTestOnGpu, ReportsADeviceThatFails) {
  EXPECT_EQ(failures([](const Step&, Choices&) { throw Error("the GPU fell off the bus"); }).size(), 9U);
}

TEST_F(SelfTestOnGpu, SaysWhyItCouldNotStart) {
  fake_gpu().longest_context = 0;
  const TierTest full = self_test_gpu(0).tiers.at(0);
  EXPECT_TRUE(full.checks.empty());
  EXPECT_EQ(full.obstacle, "the model does not fit");
  fake_gpu().obstacle = "no driver";
  EXPECT_EQ(self_test_gpu(0).obstacle, "no driver");
}

}  // namespace
}  // namespace unspool::testing
