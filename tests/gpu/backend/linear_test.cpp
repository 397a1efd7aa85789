#include "backend/cuda/kernels/linear.h"

#include <cmath>
#include <random>

#include "backend/cuda/kernels/pack.h"
#include "gpu/backend/tiers.h"

namespace unspool::cuda {
namespace {

struct Problem {
  int rows;
  int outputs;
  int depth;
  Format format;
  bool tensor_cores = true;
};

class LinearTest : public test::KernelTest, public testing::WithParamInterface<Problem> {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (IsSkipped()) return;
    const std::string reason = test::skip_reason(GetParam().tensor_cores ? Tier::kMma : Tier::kSimt, type());
    if (!reason.empty()) GTEST_SKIP() << reason;
    const auto [rows, outputs, depth, format, tensor_cores] = GetParam();
    input_ = random_matrix(rows, depth, padded(depth));
    weight_ = random_matrix(outputs, depth, depth);
    std::vector<char> stored(input_.size() * size_of(type()));
    convert(input_.data(), DType::kF32, stored.data(), type(), input_.size());
    params_.input = tensor_cores ? static_cast<void*>(upload(stored)) : upload(input_);
    params_.slice_sums = upload(std::vector<float>(slice_scratch_values(queue.limits), NAN));
    params_.weight = {nullptr, padded(outputs), padded(depth)};
    params_.weight.data = upload(std::vector<char>(params_.weight.values() * bytes_of(format), -1));
    pack(queue, format,
         {.matrix = params_.weight,
          .rows = params_.weight.rows,
          .source = PackParams::Source::kF32,
          .values = upload(weight_),
          .source_rows = outputs,
          .source_columns = depth,
          .overflowed = upload(std::vector<int>(1))});
  }

  /// The product of the first `rows` rows.
  std::vector<float> multiply(SumOrder order, int rows) {
    const std::size_t count = std::size_t{1} * rows * params_.weight.rows;
    float* output = upload(std::vector<float>(count, NAN));
    params_.rows = rows;
    params_.output = {.kind = LinearOutput::Kind::kFloat, .values = output, .stride = params_.weight.rows};
    linear(queue, {GetParam().format, GetParam().tensor_cores}, order, params_);
    return download(output, count);
  }

  void expect_exact_product(const std::vector<float>& result) const {
    const auto [rows, outputs, depth, format, tensor_cores] = GetParam();
    // Every output of a small problem, and a scattering of a large one.
    const std::size_t step = result.size() < 40000 ? 1 : result.size() / 20000 | 1;
    for (std::size_t at = 0; at < result.size(); at += step) {
      const std::size_t row = at / padded(outputs);
      const auto column = static_cast<int>(at % padded(outputs));
      double sum = 0;
      double magnitude = 0;
      for (int k = 0; column < outputs && k < depth; ++k) {
        const double term = double{input_[row * padded(depth) + k]} * weight_[std::size_t{1} * column * depth + k];
        sum += term;
        magnitude += std::abs(term);
      }
      // A tensor core truncates once for 16 terms, by up to a unit in the last place, and plain rounding does no worse.
      ASSERT_NEAR(result[at], sum, magnitude * 0x1p-23 * (divide_up(depth, 16) + kSlices)) << row << ", " << column;
    }
  }

 private:
  static DType type() {
    const Format format = GetParam().format;
    return format == Format::kF32 ? DType::kF32 : format == Format::kF16 ? DType::kF16 : DType::kBF16;
  }

  /// Values that the format holds exactly.
  std::vector<float> random_matrix(int rows, int columns, int stride) {
    std::vector<float> values(std::size_t{1} * rows * stride);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float value = static_cast<int>(i % stride) < columns ? uniform(random_) : 0;
      std::uint32_t stored = 0;
      convert(&value, DType::kF32, &stored, type(), 1);
      convert(&stored, type(), &values[i], DType::kF32, 1);
    }
    return values;
  }

  std::mt19937 random_{7};
  std::vector<float> input_;
  std::vector<float> weight_;
  LinearParams params_{};
};

TEST_P(LinearTest, IsRightAndGivesARowTheSameBitsAtEveryRowCount) {
  for (const SumOrder order : {SumOrder::kWhole, SumOrder::kSliced}) {
    const std::vector<float> all = multiply(order, GetParam().rows);
    expect_exact_product(all);
    // The rest runs without Hopper's kernel, which must have given the same bits.
    queue.limits.wgmma = false;
    EXPECT_EQ(multiply(order, GetParam().rows), all);
    for (const int rows : {1, 2, 4, 7, 8, 9, 16, 17, 33, 64, 65, 200}) {
      if (rows >= GetParam().rows) break;
      const std::vector<float> some = multiply(order, rows);
      EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << rows << " rows";
    }
  }
}

std::vector<Problem> problems() {
  // With 1, 3, 11 and 70 steps along K, slices are empty, uneven, and longer than a warp's ring.
  std::vector<Problem> all = {{3, 1, 1, Format::kF16},
                              {130, 150, 130, Format::kBF16},
                              {34, 70, 700, Format::kF16},
                              {10, 20, 4470, Format::kBF16}};
  if (!test::kOnHarness) {
    all.insert(all.end(),
               {{513, 3153, 1537, Format::kBF16}, {1100, 1536, 8960, Format::kF16}, {70, 50257, 768, Format::kF16}});
  }
  for (std::size_t i = 0, count = all.size(); i < count; ++i) {
    all.push_back(all[i]);
    all.back().tensor_cores = false;
  }
  all.push_back({130, 150, 700, Format::kF32, false});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Shapes, LinearTest, testing::ValuesIn(problems()));

}  // namespace
}  // namespace unspool::cuda
