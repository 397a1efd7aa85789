#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "backend/cpu/kernels.h"

namespace unspool::cpu {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

struct IntegerCase {
  Kernels kernels;
  int bits;
};

std::ostream& operator<<(std::ostream& out, const IntegerCase& test) {
  return out << test.kernels.tier << (test.kernels.vnni ? "_vnni_" : "_") << test.bits;
}

std::vector<IntegerCase> integer_cases() {
  std::vector<IntegerCase> all;
  for (const bool vnni : {true, false}) {
    for (const Kernels& kernels : supported_kernels(vnni)) {
      if (kernels.vnni != vnni) continue;
      for (const int bits : {4, 6, 8}) all.push_back({kernels, bits});
    }
  }
  return all;
}

std::vector<float> normal_values(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

/// A matrix as the kernels have it, and as plain arrays of codes and scales.
class IntegerProduct : public testing::TestWithParam<IntegerCase> {
 protected:
  void load(const std::vector<float>& weights, int depth) {
    const auto& [kernels, bits] = GetParam();
    const int outputs = static_cast<int>(weights.size()) / depth;
    matrix_ = {.outputs = outputs, .depth = depth, .panel_width = kernels.panel_width, .bits = bits};
    storage_.assign(matrix_.bytes(), std::byte{0});
    matrix_.data = storage_.data();
    std::vector<float> importance = normal_values(round_up(depth, group_size(bits)), 7);
    for (float& value : importance) value *= value;
    matrix_.pack(Weight::from_values({"matrix", DType::kF32, outputs, depth}, weights), pool_,
                 {kernels.quantise_weights, importance.data()});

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

  /// Gives [rows, outputs].
  std::vector<float> multiply(const std::vector<float>& inputs) {
    const auto& [kernels, bits] = GetParam();
    const std::size_t depth = matrix_.depth;
    const auto rows = static_cast<int>(inputs.size() / depth);
    blocks_.assign(rows * QuantisedRows::row_bytes(matrix_.depth), {});
    quantised_ = QuantisedRows(blocks_.data(), rows, matrix_.depth);
    for (int row = 0; row < rows; ++row)
      kernels.quantise({&inputs[row * depth], depth}, bits, quantised_.from_row(row));

    const std::ptrdiff_t stride = round_up(matrix_.outputs, kRowPadding);
    std::vector<float> padded(rows * stride, kNaN);
    const MatrixView output{padded.data(), stride};
    kernels.linear({.weight = &matrix_,
                    .quantised_input = quantised_,
                    .output = output,
                    .rows = rows,
                    .end_panel = matrix_.panels()});
    std::vector<float> results;
    for (int row = 0; row < rows; ++row)
      results.insert(results.end(), output.row(row), output.row(row) + matrix_.outputs);
    return results;
  }

  /// A row's blocks and then its remainders, each with the depth at which it starts.
  std::vector<std::pair<int, InputBlock>> terms_of(int row) const {
    const Remainders& remainders = quantised_.remainders(row);
    std::vector<std::pair<int, InputBlock>> terms;
    terms.reserve(quantised_.blocks() + remainders.count);
    for (int i = 0; i < quantised_.blocks(); ++i) terms.emplace_back(i * kBlockDepth, quantised_.block(i, row));
    for (int i = 0; i < remainders.count; ++i)
      terms.emplace_back(remainders.blocks[i] * kBlockDepth, remainders.inputs[i]);
    return terms;
  }

  float scalar_product(int row, int output, bool fused) const {
    float sum = 0;
    for (const auto& [first, block] : terms_of(row)) {
      const int at = output * matrix_.depth + first;
      int dot = 0;
      for (int i = 0; i < std::min(kBlockDepth, matrix_.depth - first); ++i) dot += block.codes[i] * codes_[at + i];
      const float product = static_cast<float>(dot) * scales_[at];
      sum = fused ? std::fma(product, block.scale, sum) : product * block.scale + sum;
    }
    return sum;
  }

  void expect_exact(const std::vector<float>& inputs) {
    const std::vector<float> results = multiply(inputs);
    const auto expected = [&](bool fused) {
      std::vector<float> sums(results.size());
      for (int i = 0; i < std::ssize(sums); ++i)
        sums[i] = scalar_product(i / matrix_.outputs, i % matrix_.outputs, fused);
      return sums;
    };
    // The baseline may have no fused multiply-add.
    if (GetParam().kernels.tier != "portable" || results != expected(false)) {
      ASSERT_EQ(results, expected(true));
    }
  }

  ThreadPool pool_{2};
  PackedMatrix matrix_;
  std::vector<std::byte> storage_;
  std::vector<int> codes_;
  std::vector<float> scales_;
  std::vector<std::byte> blocks_;
  QuantisedRows quantised_;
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
  std::vector<float> rounded(round_up(kDepth, kBlockDepth));
  for (const auto& [first, block] : terms_of(0)) {
    for (int i = 0; i < kBlockDepth; ++i) rounded[first + i] += static_cast<float>(block.codes[i]) * block.scale;
  }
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
    matrix_.add_row(output, row.data());
    for (int k = 0, at = output * kDepth; k < kDepth; ++k, ++at) {
      ASSERT_EQ(row[k], 1 + static_cast<float>(codes_[at]) * scales_[at]) << output << ", " << k;
    }
  }
}

TEST_P(IntegerProduct, AWeightTakesItsBitsAndItsShareOfAScale) {
  const int bits = GetParam().bits;
  load(std::vector<float>(std::size_t{32} * 128), 128);
  EXPECT_EQ(8.0 * static_cast<double>(matrix_.bytes()) / (32 * 128), bits == 8 ? 8.25 : bits + 0.5);
}

INSTANTIATE_TEST_SUITE_P(Cpu, IntegerProduct, testing::ValuesIn(integer_cases()), testing::PrintToStringParamName());

}  // namespace
}  // namespace unspool::cpu
