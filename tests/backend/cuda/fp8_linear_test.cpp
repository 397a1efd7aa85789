// Products on 8-bit tensor cores, against sums in double of inputs that the host has rounded.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <random>

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "backend/cuda/tiers.h"
#include "backend/cuda/weights/upload.h"
#include "backend/quant/quantiser.h"

namespace unspool::cuda {
namespace {

struct Fp8Problem {
  int rows;
  int outputs;
  int depth;
  DType type;
  /// 0 for a weight of floats, which is rounded as it loads.
  int block_columns;
};

class Fp8LinearTest : public test::KernelTest, public testing::WithParamInterface<Fp8Problem> {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (IsSkipped()) return;
    if (!queue.limits.wgmma) GTEST_SKIP() << "needs Hopper's kernels";
    const auto [rows, outputs, depth, type, block_columns] = GetParam();
    const quant::WeightFormat format{quant::FormatId::kFp8,
                                     block_columns > 0 ? block_columns : quant::WeightFormat::kWholeRow};
    const Weight::Layout layout{"weight", DType::kBF16, outputs, depth};
    const Weight weight = block_columns > 0 ? Weight::random(layout, {3, 0, 0.5F}, format)
                                            : Weight::from_values(layout, random_rows(outputs, depth));
    weight_ = weight.to_floats();
    for (auto row = weight_.begin(); block_columns == 0 && row != weight_.end(); row += depth) {
      const float scale = fp8_scale_of_row(&*row, depth);
      std::transform(row, row + depth, row,
                     [&](float value) { return quant::e4m3_value(fp8_code(value, scale)) * scale; });
    }
    PackedMatrix& matrix = packed_.at[0];
    matrix = {nullptr, padded(outputs), padded(depth), TileLayout(format)};
    matrix.data = upload(std::vector<char>(matrix.allocated_bytes(precision().stored), -1));
    const gpu::Stream stream;
    upload_matrices(stream, {stream.get(), queue.limits}, precision(), std::array{Upload{&weight, matrix}});
    input = random_rows(rows, padded(depth));
  }

  /// Adds 1 to each output, which the epilogue must not scale.
  std::vector<float> multiply(int rows, int sliced_rows = 0, std::optional<wgmma::Tiling> tiling = {}) {
    std::vector<char> stored(input.size() * 2);
    convert(input.data(), DType::kF32, stored.data(), GetParam().type, input.size());
    convert(stored.data(), GetParam().type, input.data(), DType::kF32, input.size());
    const std::size_t count = std::size_t{1} * rows * packed_.rows();
    float* output = upload(std::vector<float>(count, NAN));
    const LinearParams params{
        .input = upload(stored),
        .rows = rows,
        .weight = packed_.at[0],
        .output = {.kind = LinearOutput::Kind::kFloat,
                   .values = output,
                   .stride = packed_.rows(),
                   .addend = upload(std::vector<float>(count, 1))},
        .quantised_scratch = upload(std::vector<char>(quantised_scratch_bytes(queue, precision(), packed_, rows), -1)),
        .sliced_rows = sliced_rows};
    linear(queue, precision(), params, packed_);
    if (tiling) {
      // That left the rounded inputs in the scratch memory.
      LinearParams again = params;
      again.output.values = output = upload(std::vector<float>(count, NAN));
      wgmma::linear(queue, precision().stored, again, *tiling);
    }
    return download(output, count);
  }

  void expect_row(const std::vector<float>& result, int row) const {
    const auto [rows, outputs, depth, type, block_columns] = GetParam();
    std::vector<float> own(&input[std::size_t{1} * row * padded(depth)], input.data() + (row + 1L) * padded(depth));
    const float scale = std::max(std::abs(std::ranges::max(own, {}, magnitude_key)), 0x1p-100F) / quant::kLargestE4M3;
    for (float& value : own) value = quant::e4m3_value(quant::e4m3_code(value * (1 / scale))) * scale;
    for (int column = 0; column < outputs; column += 1 + outputs / 300) {
      double sum = 0;
      double squares = 0;
      for (int k = 0; k < depth; ++k) {
        const double term = double{own[k]} * weight_[std::size_t{1} * column * depth + k];
        sum += term;
        squares += term * term;
      }
      // 8-bit tensor cores cut a sum to 14 bits after each 32 terms.
      const double share = 0x1p-12 * (8 + depth / 32.0);
      ASSERT_NEAR(result[std::size_t{1} * row * padded(outputs) + column], sum + 1,
                  share * std::sqrt(squares) + 0x1p-22)
          << row << ", " << column;
    }
  }

  std::vector<float> input;

 private:
  static Precision precision() { return {GetParam().type == DType::kF16 ? Format::kF16 : Format::kBF16, true}; }

  /// Rows differ in size, and the second is all zeros.
  std::vector<float> random_rows(int rows, int stride) {
    std::vector<float> values(std::size_t{1} * rows * stride);
    std::normal_distribution<float> normal;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto row = static_cast<int>(i / stride);
      if (row != 1 && static_cast<int>(i % stride) < GetParam().depth)
        values[i] = std::ldexp(normal(random_), row % 7 - 3);
    }
    return values;
  }

  std::mt19937 random_{5};
  std::vector<float> weight_;
  PackedParts packed_{};
};

TEST_P(Fp8LinearTest, IsRightAndGivesARowTheSameBitsInAnyCompany) {
  const int rows = GetParam().rows;
  const int stride = padded(GetParam().outputs);
  const std::vector<float> all = multiply(rows);
  for (int row = 0; row < rows; row += 1 + row / 20) expect_row(all, row);
  for (const int count : {1, 65, 129, 600}) {
    if (count >= rows) break;
    const std::vector<float> some = multiply(count);
    EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << count << " rows";
  }

  EXPECT_EQ(multiply(rows, 2), all) << "the phase must not count";
  for (const wgmma::Tiling& tiling :
       {wgmma::Tiling{16, 128}, {32, 64}, {64, 128, 1, 200 << 10}, {128, 128}, {128, 192}, {128, 256}}) {
    EXPECT_TRUE(multiply(rows, 0, tiling) == all) << tiling.rows << " x " << tiling.columns;
  }

  for (const float bad : {NAN, INFINITY}) {
    input[GetParam().depth - 1] = bad;
    const std::vector<float> spoilt = multiply(3);
    EXPECT_TRUE(std::none_of(spoilt.begin(), spoilt.begin() + GetParam().outputs,
                             [](float value) { return std::isfinite(value); }));
    EXPECT_TRUE(std::equal(spoilt.begin() + stride, spoilt.end(), all.begin() + stride));
  }
}

std::vector<Fp8Problem> problems() {
  // An odd number of steps leaves half of the last stage empty.
  std::vector<Fp8Problem> all = {{3, 1, 1, DType::kF16, 0},       {3, 9, 4200, DType::kBF16, 0},
                                 {70, 150, 300, DType::kBF16, 0}, {4, 520, 130, DType::kF16, 0},
                                 {4, 760, 64, DType::kBF16, 128}, {5, 150, 300, DType::kF16, 128},
                                 {5, 20, 1000, DType::kBF16, 256}};
  if (test::kOnHarness) return all;
  all.insert(all.end(), {{1100, 3153, 1537, DType::kBF16, 0},
                         {300, 1536, 8960, DType::kF16, 0},
                         {1024, 4224, 700, DType::kBF16, 0},
                         {1100, 3153, 1537, DType::kBF16, 128}});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Shapes, Fp8LinearTest, testing::ValuesIn(problems()));

}  // namespace
}  // namespace unspool::cuda
