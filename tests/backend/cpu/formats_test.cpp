// The CPU's product in every stored format, against the values that quant::dequantise() gives.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "backend/cpu/packed_product.h"
#include "support/edited_codes.h"

namespace unspool::cpu {
namespace {

using quant::WeightFormat;

Weight random_matrix(WeightFormat format, int outputs, int depth) {
  return Weight::random({"matrix", DType::kBF16, outputs, depth}, {7, 0, 1}, format);
}

/// Each field holds any bits, so scales may be negative, subnormal or not finite.
Weight matrix_of_any_bits(WeightFormat format, int outputs, int depth) {
  const quant::Format described = format.description();
  const quant::CodeRowLayout layout(format, depth);
  std::mt19937 random(3);
  const auto fill = [&](auto* fields, std::int64_t count, int bits) {
    std::generate_n(fields, count, [&] { return random() >> (32 - bits); });
  };
  return test::edit_codes(random_matrix(format, outputs, depth), [&](std::int64_t, const quant::CodeRow& row) {
    fill(row.blocks, layout.blocks, described.block.bits());
    fill(row.groups, layout.groups, described.group.bits());
    fill(row.codes, depth, described.code.bits);
  });
}

float largest_size(std::span<const float> values) {
  return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
}

class StoredProduct : public testing::TestWithParam<int> {
 protected:
  static WeightFormat in_blocks_of(int columns) {
    const auto id = static_cast<quant::FormatId>(GetParam());
    return {id, quant::describe(id).block.bits() > 0 ? columns : WeightFormat::kWholeRow};
  }

  static void on_each_tier(const Weight& weight, WeightFormat format, const std::function<void(PackedProduct&)>& test) {
    for (const Kernels& kernels : all_kernels()) {
      SCOPED_TRACE(testing::Message() << label_of(kernels) << ", " << weight.rows() << " x " << weight.columns()
                                      << " in blocks of " << format.block_columns);
      PackedProduct product(kernels, weight, format);
      test(product);
    }
  }

  /// The inputs' rounding is allowed for exactly, which leaves only that of sums in f32.
  static void expect_products(WeightFormat format, int outputs, int depth, std::initializer_list<int> fewer_rows) {
    constexpr int kRows = 19;
    const Weight weight = random_matrix(format, outputs, depth);
    const std::vector<float> values = weight.to_floats();
    std::vector<float> inputs = normal_values(kRows * depth, 1);
    for (std::size_t outlier = 0; outlier < inputs.size(); outlier += 401) inputs[outlier] *= 50;
    const double error = 5e-7 * largest_size(values);
    on_each_tier(weight, format, [&](PackedProduct& product) {
      const std::vector<float> results = product.multiply(inputs);
      for (const int row : {0, 11, kRows - 1}) {
        const std::vector<double> rounded = product.rounded_inputs(row);
        const std::span<const float> given(inputs.begin() + std::ptrdiff_t{row} * depth, depth);
        const double step = largest_size(given) / 63;
        double size = 0;
        for (int k = 0; k < depth; ++k) {
          ASSERT_NEAR(rounded[k], given[k], step / 2) << k;
          size += std::abs(rounded[k]);
        }
        for (int output = 0; output < outputs; ++output) {
          double sum = 0;
          for (int k = 0; k < depth; ++k) sum += rounded[k] * values[output * depth + k];
          ASSERT_NEAR(results[row * outputs + output], sum, error * size) << "row " << row << ", output " << output;
        }
      }
      for (const std::ptrdiff_t rows : fewer_rows) {
        ASSERT_EQ(product.multiply(std::span(inputs).first(rows * depth)),
                  std::vector(results.begin(), results.begin() + rows * outputs))
            << rows << " rows";
      }
    });
  }
};

TEST_P(StoredProduct, EqualsTheDequantisedProductInEveryTile) {
  expect_products(in_blocks_of(256), 1, 1, {1});
  expect_products(in_blocks_of(64), 131, 67, {1, 2, 3, 4, 5, 6, 7, 12});
  expect_products(in_blocks_of(256), 33, 712, {1, 7});
}

TEST_P(StoredProduct, BlocksOfAnySizeCrossChunks) {
  for (const int columns : {64, 128, 512, 1024, WeightFormat::kWholeRow}) {
    if (in_blocks_of(columns).block_columns == columns) expect_products(in_blocks_of(columns), 2, 1315, {1});
  }
}

TEST_P(StoredProduct, EachWeightHasItsValueWhateverItsBits) {
  constexpr int kOutputs = 96;
  constexpr int kDepth = 64;
  // Beyond this a sum may overflow on its way.
  constexpr float kHuge = 1e25F;
  const WeightFormat format = in_blocks_of(64);
  const Weight weight = matrix_of_any_bits(format, kOutputs, kDepth);
  const std::vector<float> values = weight.to_floats();
  std::vector<float> identity(std::size_t{kDepth} * kDepth);
  for (int k = 0; k < kDepth; ++k) identity[k * kDepth + k] = 1;
  on_each_tier(weight, format, [&](PackedProduct& product) {
    const std::vector<float> results = product.multiply(identity);
    int compared = 0;
    for (int output = 0; output < kOutputs; ++output) {
      const auto row = std::span(values).subspan(std::size_t{kDepth} * output, kDepth);
      if (std::ranges::any_of(row, [](float value) { return std::isnan(value); })) {
        ASSERT_FALSE(std::isfinite(results[output])) << output;
        continue;
      }
      if (largest_size(row) > kHuge) continue;
      ++compared;
      for (int first = 0; first < kDepth; first += kRunDepth) {
        const double error = 1e-6 * largest_size(row.subspan(first, kRunDepth)) + 1e-37;
        for (int k = first; k < first + kRunDepth; ++k) {
          ASSERT_NEAR(results[k * kOutputs + output], row[k], error) << output << ", " << k;
        }
      }
    }
    EXPECT_GT(compared, kOutputs / 3);
  });
}

TEST_P(StoredProduct, TheLargestCodesDoNotSaturate) {
  constexpr int kDepth = 64;
  const WeightFormat format = in_blocks_of(64);
  const int codes = 1 << format.description().code.bits;
  // The ends of each half of the codes have the extremes of every kind. In FP8 the very last are NaN.
  const int last = codes / 2 - (format.id == quant::FormatId::kFp8 ? 2 : 1);
  const std::array extremes = {0, last, codes / 2, codes / 2 + last};
  const Weight weight =
      test::edit_codes(random_matrix(format, 4, kDepth),
                       [&](std::int64_t i, const quant::CodeRow& row) { std::fill_n(row.codes, kDepth, extremes[i]); });
  const std::vector<float> values = weight.to_floats();
  on_each_tier(weight, format, [&](PackedProduct& product) {
    for (const float input : {1.F, -1.F}) {
      const std::vector<float> results = product.multiply(std::vector(kDepth, input));
      const double rounded = product.rounded_inputs(0).front();
      for (int output = 0; output < 4; ++output) {
        double sum = 0;
        for (int k = 0; k < kDepth; ++k) sum += rounded * values[output * kDepth + k];
        ASSERT_NEAR(results[output], sum, 1e-5 * kDepth * largest_size(values)) << output;
      }
    }
  });
}

TEST_P(StoredProduct, AnEmbeddingIsItsDequantisedRow) {
  constexpr int kOutputs = 34;
  constexpr int kDepth = 707;
  const WeightFormat format = in_blocks_of(128);
  const Weight weight = random_matrix(format, kOutputs, kDepth);
  const std::vector<float> values = weight.to_floats();
  on_each_tier(weight, format, [&](const PackedProduct& product) {
    for (const std::ptrdiff_t output : {0, 15, 16, 31, kOutputs - 1}) {
      std::vector<float> row(kDepth);
      product.matrix().add_row(static_cast<int>(output), row.data());
      ASSERT_EQ(row, std::vector(values.begin() + output * kDepth, values.begin() + (output + 1) * kDepth)) << output;
    }
  });
}

TEST_P(StoredProduct, AMatrixTakesAtMostThreePercentMoreThanItsFields) {
  for (const int depth : {768, 1536, 8960}) {
    for (const int columns : {128, 256, WeightFormat::kWholeRow}) {
      const WeightFormat format = in_blocks_of(columns);
      const quant::Format described = format.description();
      const quant::CodeRowLayout fields(format, depth);
      const auto bits = static_cast<double>(depth * described.code.bits + fields.groups * described.group.bits() +
                                            fields.blocks * described.block.bits());
      const CodeLayout layout(format, depth);
      const PackedMatrix matrix{.outputs = 32, .depth = depth, .panel_width = 32, .codes = &layout};
      EXPECT_LE(8.0 * static_cast<double>(matrix.bytes()) / 32, 1.03 * bits) << depth << " in blocks of " << columns;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, StoredProduct, testing::Range(0, quant::kFormatCount), [](const auto& each) {
  return std::to_string(each.param) + "_" + quant::describe(static_cast<quant::FormatId>(each.param)).name;
});

}  // namespace
}  // namespace unspool::cpu
