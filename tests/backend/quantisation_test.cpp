#include "backend/quant/quantisation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "backend/quant/quantiser.h"
#include "base/dtype.h"
#include "support/tiny_program.h"

namespace unspool::test {
namespace {

class Quantiser : public testing::TestWithParam<int> {
 protected:
  using Group = std::vector<float>;

  Group random_group() {
    Group group(group_size(bits_));
    for (float& value : group) value = std::normal_distribution<float>()(random_);
    return group;
  }

  float scale_of(const Group& group) const { return choose_scale(group.data(), bits_); }
  float restored(float value, float scale) const { return static_cast<float>(code_of(value, scale, bits_)) * scale; }

  double squared_error(const Group& group, double scale) const {
    double sum = 0;
    for (const float value : group) {
      sum += std::pow(value - std::clamp<double>(std::nearbyint(value / scale), -limit_, limit_ - 1) * scale, 2);
    }
    return sum;
  }

  int bits_ = GetParam();
  int limit_ = 1 << (bits_ - 1);
  std::mt19937 random_{1};
};

TEST_P(Quantiser, ACodeIsTheNearestInRangeAndTiesGoToEven) {
  for (int quarters = -8 * limit_; quarters <= 8 * limit_; ++quarters) {
    const int expected = std::clamp(static_cast<int>(std::lrint(quarters / 4.0)), -limit_, limit_ - 1);
    EXPECT_EQ(code_of(static_cast<float>(quarters), 4, bits_), expected);
    EXPECT_EQ(code_of(static_cast<float>(-quarters), -4, bits_), expected);
  }
  EXPECT_EQ(code_of(1e30F, 1e-30F, bits_), limit_ - 1);
  EXPECT_EQ(code_of(-1e30F, 1, bits_), -limit_);
}

TEST_P(Quantiser, BeatsTheScaleThatPutsTheLargestValueAtTheEnd) {
  double ours = 0;
  double plain = 0;
  for (int i = 0; i < 300; ++i) {
    const Group group = random_group();
    const float scale = scale_of(group);
    EXPECT_EQ(bf16_to_float(float_to_bf16(3 * scale)), 3 * scale);
    EXPECT_EQ(f16_to_float(float_to_f16(3 * scale)), 3 * scale);
    ours += squared_error(group, scale);
    plain += squared_error(group, std::ranges::max(group, {}, [](float x) { return std::abs(x); }) / -double(limit_));
  }
  EXPECT_LT(ours, 0.97 * plain);
}

TEST_P(Quantiser, KeepsWeightsThatAreCodesAlready) {
  for (int significand = 32; significand < 64; ++significand) {
    const float scale = std::ldexp(static_cast<float>(significand % 2 == 0 ? significand : -significand), -12);
    Group group(group_size(bits_));
    for (float& value : group)
      value = static_cast<float>(static_cast<int>(random_() % limit_) * 2 - limit_ + 1) * scale;
    group[significand - 32] = static_cast<float>(-limit_) * scale;
    EXPECT_EQ(scale_of(group), scale);
  }
}

TEST_P(Quantiser, FavoursAnImportantValue) {
  Group importance(group_size(bits_), 1);
  importance[5] = 1e4;
  double weighed = 0;
  double plain = 0;
  for (int i = 0; i < 300; ++i) {
    Group group = random_group();
    group[5] += std::copysign(1.0F, group[5]);
    weighed += squared_error({group[5]}, choose_scale(group.data(), bits_, importance.data()));
    plain += squared_error({group[5]}, scale_of(group));
  }
  EXPECT_LT(weighed, plain / 5);
}

TEST_P(Quantiser, TakesEveryMagnitude) {
  Group unit = random_group();
  for (float& value : unit) value = std::tanh(value);
  unit[3] = -std::nextafter(1.0F, 0.0F);
  for (int exponent = -160; exponent <= 128; ++exponent) {
    Group group = unit;
    for (float& value : group) value = std::ldexp(value, exponent);
    const float scale = scale_of(group);
    // The smallest groups become zero, and the largest may be clipped.
    const double allowed = -group[3] * (exponent <= -118 ? 1 : 1.5 / limit_ + (exponent == 128 ? 0.03 : 0));
    for (const float value : group) ASSERT_NEAR(restored(value, scale), value, allowed) << "2^" << exponent;
  }
}

TEST_P(Quantiser, AValueThatIsNotFiniteSpoilsItsGroup) {
  for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
    for (const int at : {0, group_size(bits_) - 1}) {
      Group group = random_group();
      group[at] = bad;
      EXPECT_TRUE(std::isnan(restored(group[1], scale_of(group))));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Bits, Quantiser, testing::Values(4, 6, 8), testing::PrintToStringParamName());

TEST(Quantisation, PositionsKeepTheirFloatsAndTheOutputLayerGetsMoreCare) {
  for (const bool tied : {false, true}) {
    const Plan plan = fuse(tiny_program({.family = "gpt2", .tied = tied}));
    const auto& embed = std::get<fused::Embed>(plan.stages.front());
    const Weight& output = std::get<fused::Linear>(plan.stages.back()).weight;
    ASSERT_TRUE(embed.positions.has_value());
    const auto code_bits = [](const Plan& of, const Weight& matrix, std::optional<Quantisation> quantisation) {
      const auto format = kept_format(of, matrix, quantisation);
      return format ? format->description().code.bits : 0;
    };
    EXPECT_EQ(code_bits(plan, embed.positions.value_or(output), Quantisation::kInt4), 0);
    EXPECT_EQ(code_bits(plan, embed.tokens, Quantisation::kInt4), tied ? 6 : 4);
    EXPECT_EQ(code_bits(plan, output, Quantisation::kInt4), 6);
    EXPECT_EQ(code_bits(plan, output, Quantisation::kInt8), 8);
    EXPECT_EQ(code_bits(plan, output, std::nullopt), 0);
    EXPECT_EQ(column_importance(plan, embed.tokens).has_value(), tied);
    EXPECT_TRUE(column_importance(plan, output).has_value());
  }
}

}  // namespace
}  // namespace unspool::test
