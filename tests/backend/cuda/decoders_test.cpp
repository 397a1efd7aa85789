// A product with rows of the identity gives the weights themselves, as each kernel decodes them.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "backend/cuda/kernels/linear.h"
#include "backend/cuda/tiers.h"
#include "backend/cuda/weights/upload.h"
#include "base/fail.h"
#include "support/edited_codes.h"

namespace unspool::cuda {
namespace {

struct Decoding {
  quant::FormatId id;
  DType type;
};

class DecoderTest : public test::KernelTest, public testing::WithParamInterface<Decoding> {
 protected:
  static constexpr int kOutputs = 21;
  static constexpr int kDepth = 330;
  static constexpr int kRows = test::kOnHarness ? 13 : kDepth;

  void SetUp() override {
    KernelTest::SetUp();
    if (IsSkipped()) return;
    const std::string reason = test::skip_reason(precision().tensor_cores ? Tier::kMma : Tier::kSimt, GetParam().type);
    if (!reason.empty()) GTEST_SKIP() << reason;
    std::vector<float> ones(std::size_t{kRows} * padded(kDepth));
    for (int row = 0; row < kRows; ++row) ones[row * padded(kDepth) + column_of(row)] = 1;
    std::vector<char> stored(ones.size() * size_of(GetParam().type));
    convert(ones.data(), DType::kF32, stored.data(), GetParam().type, ones.size());
    params_.input = upload(stored);
    params_.slice_sums = upload(std::vector<float>(slice_scratch_values(queue.limits), NAN));
  }

  /// Tensor cores stand for the 16-bit types.
  static Precision precision() {
    const DType type = GetParam().type;
    return {type == DType::kF32   ? Format::kF32
            : type == DType::kF16 ? Format::kF16
                                  : Format::kBF16,
            type != DType::kF32};
  }

  static int column_of(int row) { return (kDepth - 1 + row * 103) % kDepth; }

  static Weight random_weight() {
    const int block_columns = 64 << (static_cast<int>(GetParam().id) + static_cast<int>(GetParam().type)) % 4;
    return Weight::random({"weight", DType::kBF16, kOutputs, kDepth}, {3, 0, 0.5F}, {GetParam().id, block_columns});
  }

  void load(const Weight& weight) {
    PackedMatrix& matrix = packed_.at[0];
    matrix = {nullptr, padded(kOutputs), padded(kDepth), TileLayout(weight.format().value_or(quant::WeightFormat{}))};
    matrix.data = upload(std::vector<char>(matrix.allocated_bytes(precision().stored), -1));
    const gpu::Stream own_stream;
    upload_matrices(own_stream, {own_stream.get(), queue.limits}, precision(), std::array{Upload{&weight, matrix}});
    params_.quantised_scratch =
        upload(std::vector<char>(quantised_scratch_bytes(queue, precision(), packed_, kRows) + 1, -1));
  }

  std::vector<float> multiply(SumOrder order, int rows) {
    const std::size_t count = std::size_t{1} * rows * packed_.rows();
    float* output = upload(std::vector<float>(count, NAN));
    params_.rows = rows;
    params_.output = {.kind = LinearOutput::Kind::kFloat, .values = output, .stride = packed_.rows()};
    params_.sliced_rows = order == SumOrder::kSliced ? rows : 0;
    linear(queue, precision(), params_, packed_);
    return download(output, count);
  }

  /// The error may be this share of the largest weight that could share a scale with it.
  static void expect_weights(const std::vector<float>& result, const std::vector<float>& exact, float share) {
    for (std::size_t at = 0; at < result.size(); ++at) {
      const int column = column_of(static_cast<int>(at / padded(kOutputs)));
      const auto output = static_cast<int>(at % padded(kOutputs));
      const float* row = &exact[std::min(output, kOutputs - 1) * kDepth];
      float largest = 0;
      for (int k = column / 32 * 32; k < std::min(column / 32 * 32 + 32, kDepth); ++k) {
        largest = std::max(largest, std::abs(row[k]));
      }
      ASSERT_NEAR(result[at], output < kOutputs ? row[column] : 0, output < kOutputs ? share * largest : 0)
          << output << ", " << column;
    }
  }

 private:
  PackedParts packed_{};
  LinearParams params_{};
};

TEST_P(DecoderTest, GivesTheWeightsOfTheFormat) {
  const Weight weight = random_weight();
  const std::vector<float> exact = weight.to_floats();
  load(weight);
  const bool has_wgmma = std::exchange(queue.limits.wgmma, false);
  const std::vector<float> all = multiply(SumOrder::kSliced, kRows);
  for (const int rows : {1, 3}) {
    const std::vector<float> some = multiply(SumOrder::kSliced, rows);
    EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << rows << " rows";
  }
  if (precision().tensor_cores) {
    // The scale is rounded, any minimum, and then the weight, each by half a unit in the last place.
    const float roundings = quant::describe(GetParam().id).offset == quant::Offset::kMinimum ? 3.25F : 2.25F;
    expect_weights(all, exact, roundings * (GetParam().type == DType::kF16 ? 0x1p-11F : 0x1p-8F));
    EXPECT_EQ(multiply(SumOrder::kWhole, kRows), all);
    // Hopper's 8-bit tensor cores keep an FP8 scale whole, and have tests of their own.
    queue.limits.wgmma = has_wgmma && GetParam().id != quant::FormatId::kFp8;
    for (const SumOrder order : {SumOrder::kSliced, SumOrder::kWhole}) EXPECT_EQ(multiply(order, kRows), all);
    return;
  }
  expect_weights(all, exact, 0);
  expect_weights(multiply(SumOrder::kWhole, kRows), exact, 0x1p-20F);
  // The kernel of cards without dp4a.
  queue.limits.code_capability = 52;
  expect_weights(multiply(SumOrder::kWhole, kRows), exact, 0);
}

std::vector<Decoding> decodings() {
  std::vector<Decoding> all;
  for (int id = 0; id < quant::kFormatCount; ++id) {
    for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
      all.push_back({static_cast<quant::FormatId>(id), type});
    }
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Formats, DecoderTest, testing::ValuesIn(decodings()));

class ScaleLimitTest : public DecoderTest {};

TEST_P(ScaleLimitTest, RefusesAScaleThatWouldOverflow) {
  const float scale = GetParam().type == DType::kF16 ? 10000 : 0x1p50F;
  const Weight huge = test::edit_codes(random_weight(), [&](std::int64_t row, const quant::CodeRow& codes) {
    if (row == kOutputs - 1) codes.blocks[0] = std::bit_cast<std::uint32_t>(scale);
  });
  EXPECT_THROW(load(huge), InputError);
}

INSTANTIATE_TEST_SUITE_P(Types, ScaleLimitTest,
                         testing::Values(Decoding{quant::FormatId::kW4, DType::kF16},
                                         Decoding{quant::FormatId::kFp8, DType::kF32}));

TEST(TileLayout, TakesNoMoreThanGgufDoes) {
  using enum quant::FormatId;
  // The bytes of 256 weights. IQ4_XS has two more.
  const std::pair<quant::FormatId, int> stored[] = {
      {kQ80, 272}, {kQ40, 144}, {kQ41, 160}, {kQ50, 176},   {kQ51, 192},       {kQ2K, 84},   {kQ3K, 110},
      {kQ4K, 144}, {kQ5K, 176}, {kQ6K, 210}, {kIq4Nl, 144}, {kIq4Xs, 136 + 2}, {kMxfp4, 136}};
  for (const auto& [id, bytes] : stored) {
    const PackedMatrix matrix{nullptr, 64, 512, TileLayout({id, 256})};
    EXPECT_EQ(matrix.bytes(Format::kBF16), 64 * 2 * bytes) << quant::describe(id).name;
  }
}

}  // namespace
}  // namespace unspool::cuda
