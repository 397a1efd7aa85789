#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <vector>

#include "backend/cpu/packed_product.h"
#include "backend/quant/quantiser.h"

namespace unspool::cpu {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

struct IntegerCase {
  Kernels kernels;
  int bits;
};

std::ostream& operator<<(std::ostream& out, const IntegerCase& test) {
  return out << label_of(test.kernels) << "_" << test.bits;
}

std::vector<IntegerCase> integer_cases() {
  std::vector<IntegerCase> all;
  for (const Kernels& kernels : all_kernels()) {
    for (const int bits : {4, 6, 8}) all.push_back({kernels, bits});
  }
  return all;
}

/// A matrix in one of our own formats, as the kernels have it, and as plain arrays of codes and scales.
class IntegerProduct : public testing::TestWithParam<IntegerCase> {
 protected:
  void load(const std::vector<float>& weights, int depth) {
    const auto& [kernels, bits] = GetParam();
    const int outputs = static_cast<int>(weights.size()) / depth;
    std::vector<float> importance = normal_values(round_up(depth, group_size(bits)), 7);
    for (float& value : importance) value *= value;
    using enum quant::FormatId;
    const quant::WeightFormat format{bits == 4 ? kInt4 : bits == 6 ? kInt6 : kInt8};
    product_ = std::make_unique<PackedProduct>(
        kernels, Weight::from_values({"matrix", DType::kF32, outputs, depth}, weights), format, importance.data());

    codes_.clear();
    scales_.clear();
    for (auto row = weights.begin(); row != weights.end(); row += depth) {
      for (int first = 0; first < depth; first += group_size(bits)) {
        std::vector<float> group(row + first, row + std::min(first + group_size(bits), depth));
        const std::size_t count = group.size();
        group.resize(group_size(bits));
        scales_.insert(scales_.end(), count, choose_scale(group.data(), bits, &importance[first]));
        for (std::size_t i = 0; i < count; ++i) codes_.push_back(code_of(group[i], scales_.back(), bits));
      }
    }
  }

  const PackedMatrix& matrix() const { return product_->matrix(); }
  std::vector<float> multiply(const std::vector<float>& inputs) { return product_->multiply(inputs); }

  float scalar_product(const std::vector<PackedProduct::Term>& terms, int output, bool fused) const {
    float sum = 0;
    for (const PackedProduct::Term& block : terms) {
      const int at = output * matrix().depth + block.first;
      int dot = 0;
      for (int i = 0; i < std::min(kBlockDepth, matrix().depth - block.first); ++i)
        dot += block.codes[i] * codes_[at + i];
      const float product = static_cast<float>(dot) * scales_[at];
      sum = fused ? std::fma(product, block.scale, sum) : product * block.scale + sum;
    }
    return sum;
  }

  void expect_exact(const std::vector<float>& inputs) {
    const std::vector<float> results = multiply(inputs);
    const auto expected = [&](bool fused) {
      std::vector<float> sums;
      for (int row = 0; sums.size() < results.size(); ++row) {
        const std::vector<PackedProduct::Term> terms = product_->terms_of(row);
        for (int output = 0; output < matrix().outputs; ++output) sums.push_back(scalar_product(terms, output, fused));
      }
      return sums;
    };
    // The baseline may have no fused multiply-add.
    if (GetParam().kernels.tier != "portable" || results != expected(false)) {
      ASSERT_EQ(results, expected(true));
    }
  }

  std::unique_ptr<PackedProduct> product_;
  std::vector<int> codes_;
  std::vector<float> scales_;
};

TEST_P(IntegerProduct, EqualsScalarArithmeticForEveryTile) {
  const int panel = GetParam().kernels.panel_width;
  for (const auto& [outputs, depth] : {std::pair(1, 1), {9 * panel - 1, 33}, {2 * panel + 1, 96}, {panel + 1, 1315}}) {
    load(normal_values(outputs * depth, 1), depth);
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 12, 23}) {
      SCOPED_TRACE(testing::Message() << rows << " x " << outputs << " x " << depth);
      std::vector<float> inputs = normal_values(rows * depth, rows);
      for (std::size_t outlier = 0; outlier < inputs.size(); outlier += 401) inputs[outlier] *= 500;
      expect_exact(inputs);
    }
  }
}

TEST_P(IntegerProduct, TheLargestCodesDoNotSaturate) {
  // Each run of one value is its group's extreme, or its opposite, so the codes are at both ends of their range.
  constexpr int kDepth = 128;
  const auto rows_of_extremes = [](int rows) {
    std::vector<float> values;
    for (int row = 0; row < rows; ++row) {
      for (int k = 0; k < kDepth; ++k) values.push_back((row >> (k % 32 == 0 ? 0 : 1 + k % 2) & 1) != 0 ? 1.F : -1.F);
    }
    return values;
  };
  load(rows_of_extremes(8), kDepth);
  for (const int rows : {8, 24}) expect_exact(rows_of_extremes(rows));
}

TEST_P(IntegerProduct, TheLargestOutliersSpareTheirNeighbours) {
  constexpr int kDepth = 1301;
  load(normal_values(kDepth, 1), kDepth);
  std::vector<float> inputs = normal_values(kDepth, 2);
  std::fill_n(&inputs[96], 8 * kBlockDepth, 0.F);
  // The first is the smallest of five, and only four get a remainder.
  inputs[5] = 200;
  for (const int k : {40, 500, 900, kDepth - 1}) inputs[k] = -600;
  multiply(inputs);
  const std::vector<double> rounded = product_->rounded_inputs(0);
  for (int k = 0; k < kDepth; ++k) ASSERT_NEAR(rounded[k], inputs[k], k < kBlockDepth ? 0.81F : 0.025F) << k;
}

TEST_P(IntegerProduct, WhatIsNotFiniteSpoilsItsOwnRowAndColumnAlone) {
  constexpr int kDepth = 70;
  constexpr int kOutputs = 5;
  constexpr int kRows = 20;
  std::vector<float> weights = normal_values(kOutputs * kDepth, 1);
  std::vector<float> inputs = normal_values(kRows * kDepth, 2);
  load(weights, kDepth);
  const std::vector<float> clean = multiply(inputs);
  for (const float poison : {kNaN, -kNaN, -std::numeric_limits<float>::infinity()}) {
    weights[3 * kDepth + 1] = inputs[2 * kDepth + 7] = inputs.back() = poison;
    load(weights, kDepth);
    const std::vector<float> results = multiply(inputs);
    for (int i = 0; i < kRows * kOutputs; ++i) {
      const bool spoilt = i % kOutputs == 3 || i / kOutputs == 2 || i / kOutputs == kRows - 1;
      ASSERT_TRUE(spoilt ? std::isnan(results[i]) : results[i] == clean[i]) << i;
    }
  }
}

TEST_P(IntegerProduct, AnEmbeddingIsItsCodesTimesTheirScales) {
  constexpr int kDepth = 131;
  constexpr int kOutputs = 37;
  load(normal_values(kOutputs * kDepth, 1), kDepth);
  for (int output = 0; output < kOutputs; ++output) {
    std::vector<float> row(kDepth, 1.F);
    matrix().add_row(output, row.data());
    for (int k = 0, at = output * kDepth; k < kDepth; ++k, ++at) {
      ASSERT_EQ(row[k], 1 + static_cast<float>(codes_[at]) * scales_[at]) << output << ", " << k;
    }
  }
}

TEST_P(IntegerProduct, AWeightTakesItsBitsAndItsShareOfAScale) {
  const int bits = GetParam().bits;
  load(std::vector<float>(std::size_t{32} * 128), 128);
  EXPECT_EQ(8.0 * static_cast<double>(matrix().bytes()) / (32 * 128), bits == 8 ? 8.25 : bits + 0.5);
}

TEST(ShortSums, DoNotOverflowAndGiveARowTheSameBitsInAnyTile) {
  constexpr int kDepth = 96;
  constexpr int kRows = 27;
  // With the signs of the weights, each half of a sum is as large as its inputs allow.
  const auto sign = [](int pattern, int k) { return (pattern >> k % 4 & 1) != 0 ? 1.F : -1.F; };
  std::vector<float> weights(std::size_t{16} * kDepth);
  for (int i = 0; i < 16 * kDepth; ++i) weights[i] = sign(i / kDepth, i);
  std::vector<float> inputs = normal_values(kRows * kDepth, 1);
  for (int i = 0; i < 24 * kDepth; ++i) inputs[i] = sign(i / kDepth, i) * (i < 16 * kDepth ? 1 : std::abs(inputs[i]));

  for (const Kernels& kernels : all_kernels()) {
    SCOPED_TRACE(label_of(kernels));
    PackedProduct product(kernels, Weight::from_values({"matrix", DType::kF32, 16, kDepth}, weights),
                          {quant::FormatId::kInt8}, nullptr, true);
    const std::vector<float> together = product.multiply(inputs);
    for (std::size_t row = 0; row < kRows; ++row) {
      const std::vector<float> alone = product.multiply(std::span(inputs).subspan(row * kDepth, kDepth));
      const std::vector<double> rounded = product.rounded_inputs(0);
      for (int output = 0; output < 16; ++output) {
        std::vector<float> kept(kDepth);
        product.matrix().add_row(output, kept.data());
        ASSERT_NEAR(alone[output], std::inner_product(kept.begin(), kept.end(), rounded.begin(), 0.0), 1e-3);
        ASSERT_EQ(alone[output], together[row * 16 + output]);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, IntegerProduct, testing::ValuesIn(integer_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::cpu
