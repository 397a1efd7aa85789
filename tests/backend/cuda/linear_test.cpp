#include "backend/cuda/kernels/linear.h"

#include <cmath>
#include <map>
#include <optional>
#include <random>
#include <utility>

#include "backend/cuda/kernels/pack.h"
#include "backend/cuda/kernels/wgmma/kernels.h"
#include "backend/cuda/tiers.h"
#include "backend/quant/quantiser.h"

namespace unspool::cuda {
namespace {

struct Problem {
  int rows;
  int outputs;
  int depth;
  Format format;
  bool tensor_cores = true;
  int bits = 0;
};

class LinearTest : public test::KernelTest, public testing::WithParamInterface<Problem> {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (IsSkipped()) return;
    const std::string reason = test::skip_reason(GetParam().tensor_cores ? Tier::kMma : Tier::kSimt, type());
    if (!reason.empty()) GTEST_SKIP() << reason;
    const auto [rows, outputs, depth, format, tensor_cores, bits] = GetParam();
    input_ = random_matrix(rows, depth, padded(depth));
    weight_ = random_matrix(outputs, depth, depth);
    upload_input();
    params_.slice_sums = upload(std::vector<float>(slice_scratch_values(queue.limits), NAN));
    weight_on_device_ = {{packed_weight(bits)}};
    params_.quantised_scratch =
        upload(std::vector<char>(quantised_scratch_bytes(queue, precision(), weight_on_device_, rows) + 1, -1));
  }

  static Precision precision() { return {GetParam().format, GetParam().tensor_cores}; }

  void expect_a_nan_to_stay_in_its_row(SumOrder order) {
    const int outputs = GetParam().outputs;
    const std::vector<float> clean = multiply(order, 3);
    const float kept = std::exchange(input_[GetParam().depth - 1], NAN);
    upload_input();
    const std::vector<float> spoilt = multiply(order, 3);
    EXPECT_TRUE(std::all_of(spoilt.begin(), spoilt.begin() + outputs, [](float value) { return std::isnan(value); }));
    EXPECT_TRUE(std::equal(spoilt.begin() + padded(outputs), spoilt.end(), clean.begin() + padded(outputs)));
    input_[GetParam().depth - 1] = kept;
    upload_input();
  }

  void use_floats() {
    for (int output = 0; output < GetParam().outputs; ++output) {
      std::copy_n(weights_of(output).begin(), GetParam().depth,
                  weight_.begin() + std::ptrdiff_t{output} * GetParam().depth);
    }
    weight_on_device_ = {{packed_weight(0)}};
  }

  /// The product of the first `rows` rows.
  std::vector<float> multiply(SumOrder order, int rows) {
    return multiply(order == SumOrder::kSliced ? rows : 0, rows);
  }

  std::vector<float> multiply(int sliced_rows, int rows, std::optional<wgmma::Tiling> tiling = {}) {
    const std::size_t count = std::size_t{1} * rows * weight_on_device_.rows();
    float* output = upload(std::vector<float>(count, NAN));
    params_.rows = rows;
    params_.sliced_rows = sliced_rows;
    params_.output = {.kind = LinearOutput::Kind::kFloat, .values = output, .stride = weight_on_device_.rows()};
    params_.weight = weight_on_device_.at[0];
    tiling ? wgmma::linear(queue, GetParam().format, params_, *tiling)
           : linear(queue, precision(), params_, weight_on_device_);
    return download(output, count);
  }

  /// What each count of sliced rows must give, from mma's kernels in one order at a time.
  auto expected_mixtures() {
    const bool had_wgmma = std::exchange(queue.limits.wgmma, false);
    auto mixture = [whole = multiply(SumOrder::kWhole, GetParam().rows),
                    sliced = multiply(SumOrder::kSliced, GetParam().rows)](int sliced_rows) {
      std::vector<float> both = whole;
      std::copy_n(sliced.begin(), sliced_rows * padded(GetParam().outputs), both.begin());
      return both;
    };
    queue.limits.wgmma = had_wgmma;
    return mixture;
  }

  /// A row of the weight as the host's quantiser makes it, in the format of the tensor cores if they multiply it.
  const std::vector<float>& weights_of(int output) {
    const auto [rows, outputs, depth, format, tensor_cores, bits] = GetParam();
    const auto first = weight_.begin() + std::ptrdiff_t{output} * depth;
    const auto [entry, is_new] = rounded_rows_.try_emplace(output, first, first + depth);
    std::vector<float>& values = entry->second;
    values.resize(padded(depth));
    float scale = 0;
    for (int k = 0; is_new && bits != 0 && k < depth; ++k) {
      if (k % group_size(bits) == 0) scale = choose_scale(&values[k], bits);
      const float value = static_cast<float>(code_of(values[k], scale, bits)) * scale;
      values[k] = tensor_cores ? rounded(value) : value;
    }
    return values;
  }

  void expect_exact_product(SumOrder order, const std::vector<float>& result) {
    const auto [rows, outputs, depth, format, tensor_cores, bits] = GetParam();
    const bool rounds_input =
        bits != 0 && !tensor_cores && order == SumOrder::kWhole && queue.limits.code_capability >= 61;
    // Every output of a small problem, and a scattering of a large one.
    const std::size_t step = result.size() < 40000 ? 1 : result.size() / 4000 | 1;
    for (std::size_t at = 0; at < result.size(); at += step) {
      const std::size_t row = at / padded(outputs);
      const auto column = static_cast<int>(at % padded(outputs));
      double sum = 0;
      double magnitude = 0;
      double squares = 0;
      const float* inputs = &input_[row * padded(depth)];
      const std::vector<float>& weights = weights_of(std::min(column, outputs - 1));
      for (int k = 0; column < outputs && k < depth; ++k) {
        const double value = weights[k];
        const double term = inputs[k] * value;
        sum += term;
        magnitude += std::abs(term);
        squares += value * value;
      }
      // A tensor core truncates once for 16 terms, by up to a unit in the last place, and plain rounding does no worse.
      const double rounding = magnitude * 0x1p-23 * (divide_up(depth, 16) + kSlices);
      // An input in [-1, 1] that becomes a byte is off by 1 / 254 at most, evenly spread: this is six deviations.
      const double input_noise = rounds_input ? 6 * std::sqrt(squares / 3) / 254 : 0;
      ASSERT_NEAR(result[at], sum, rounding + input_noise) << row << ", " << column;
    }
  }

 private:
  static DType type() {
    const Format format = GetParam().format;
    return format == Format::kF32 ? DType::kF32 : format == Format::kF16 ? DType::kF16 : DType::kBF16;
  }

  void upload_input() {
    std::vector<char> stored(input_.size() * size_of(type()));
    convert(input_.data(), DType::kF32, stored.data(), type(), input_.size());
    params_.input = GetParam().tensor_cores ? static_cast<void*>(upload(stored)) : upload(input_);
  }

  PackedMatrix packed_weight(int bits) {
    const Problem& problem = GetParam();
    PackedMatrix matrix{nullptr, padded(problem.outputs), padded(problem.depth)};
    using enum quant::FormatId;
    if (bits != 0) matrix.tiles = TileLayout({bits == 4 ? kInt4 : bits == 6 ? kInt6 : kInt8});
    matrix.data = upload(std::vector<char>(matrix.allocated_bytes(problem.format), -1));
    pack(queue, precision(),
         {.matrix = matrix,
          .rows = matrix.rows,
          .source = PackParams::Source::kF32,
          .values = upload(weight_),
          .source_rows = problem.outputs,
          .source_columns = problem.depth,
          .overflowed = upload(std::vector<int>(1))});
    return matrix;
  }

  static float rounded(float value) {
    std::uint32_t stored = 0;
    convert(&value, DType::kF32, &stored, type(), 1);
    convert(&stored, type(), &value, DType::kF32, 1);
    return value;
  }

  /// Values that the format holds exactly.
  std::vector<float> random_matrix(int rows, int columns, int stride) {
    std::vector<float> values(std::size_t{1} * rows * stride);
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<int>(i % stride) < columns ? uniform(random_) : 0;
    }
    std::vector<char> stored(values.size() * size_of(type()));
    convert(values.data(), DType::kF32, stored.data(), type(), values.size());
    convert(stored.data(), type(), values.data(), DType::kF32, values.size());
    return values;
  }

  std::minstd_rand random_{7};
  std::vector<float> input_;
  std::vector<float> weight_;
  std::map<int, std::vector<float>> rounded_rows_;
  PackedParts weight_on_device_{};
  LinearParams params_{};
};

TEST_P(LinearTest, IsRightAndGivesARowTheSameBitsAtEveryRowCount) {
  for (const SumOrder order : {SumOrder::kWhole, SumOrder::kSliced}) {
    const std::vector<float> all = multiply(order, GetParam().rows);
    expect_exact_product(order, all);
    expect_a_nan_to_stay_in_its_row(order);
    const bool had_wgmma = std::exchange(queue.limits.wgmma, false);
    EXPECT_EQ(multiply(order, GetParam().rows), all) << "Hopper's kernels have other bits";
    for (const int rows : {1, 2, 4, 7, 8, 9, 16, 17, 33, 64, 65, 200}) {
      if (rows >= GetParam().rows) break;
      for (const bool wgmma : {false, true}) {
        if (wgmma && (!had_wgmma || !GetParam().tensor_cores || test::kOnHarness)) continue;
        queue.limits.wgmma = wgmma;
        const std::vector<float> some = multiply(order, rows);
        EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << rows << " rows, wgmma " << wgmma;
      }
    }
    queue.limits.wgmma = had_wgmma;
  }
  if (GetParam().bits != 0 && !GetParam().tensor_cores) {
    // The kernel of cards without dp4a.
    queue.limits.code_capability = 52;
    expect_exact_product(SumOrder::kWhole, multiply(SumOrder::kWhole, GetParam().rows));
  }
  // The host would take seconds to quantise a larger weight.
  if (GetParam().bits != 0 && GetParam().tensor_cores && GetParam().outputs < 1000) {
    const std::vector<float> from_codes = multiply(SumOrder::kSliced, 1);
    use_floats();
    EXPECT_EQ(multiply(SumOrder::kSliced, 1), from_codes) << "codes do not unpack to the same 16-bit values";
  }
}

TEST_P(LinearTest, GivesEachRowItsOwnOrderInOneCall) {
  const int rows = GetParam().rows;
  const auto expected = expected_mixtures();
  for (const bool wgmma : {queue.limits.wgmma && GetParam().tensor_cores, false}) {
    queue.limits.wgmma = wgmma;
    for (const int sliced_rows : {1, rows * 5 / 7}) {
      EXPECT_EQ(multiply(sliced_rows, rows), expected(sliced_rows)) << sliced_rows << " rows, wgmma " << wgmma;
    }
    if (!wgmma) break;
  }
}

class TilingTest : public LinearTest {};

TEST_P(TilingTest, ChangesNoBit) {
  const auto [rows, outputs, depth, format, tensor_cores, bits] = GetParam();
  if (!queue.limits.wgmma) GTEST_SKIP() << "needs Hopper's kernels";
  const auto expected = expected_mixtures();
  // Little shared memory makes a ring wrap.
  std::vector<wgmma::Tiling> tilings = {{16, 64, 1, 1}, {32, 128, 1, 100 << 10}, {64, 128, 1, 1}};
  if (!test::kOnHarness)
    tilings.insert(tilings.end(), {{16, 128, 1, 200 << 10, 2}, {32, 64, 1, 1}, {64, 64, 1, 200 << 10}});
  if (bits == 0) tilings.insert(tilings.end(), {{128, 128}, {128, 192}, {128, 256}});
  for (wgmma::Tiling tiling : tilings) {
    SCOPED_TRACE(testing::Message() << tiling.rows << " x " << tiling.columns);
    const int sliced_rows = tiling.columns == 256 ? 0 : rows * 5 / 7;
    EXPECT_EQ(multiply(sliced_rows, rows, tiling), expected(sliced_rows));
    if (depth < kSlices * kPadding || rows * padded(outputs) > most_spread_outputs(queue.limits)) continue;
    tiling.slices = kSlices;
    EXPECT_EQ(multiply(rows, rows, tiling), expected(rows));
  }
}

std::vector<Problem> tensor_core_problems() {
  // With 1, 3, 11 and 70 steps along K, slices are empty, uneven, and longer than a warp's ring.
  std::vector<Problem> all = {{3, 1, 1, Format::kF16},
                              {130, 150, 130, Format::kBF16},
                              {34, 70, 700, Format::kF16},
                              {10, 20, 4470, Format::kBF16}};
  all.insert(all.end(), {{70, 70, 130, Format::kF16, true, 4},
                         {10, 20, 4470, Format::kBF16, true, 4},
                         {18, 20, 1100, Format::kBF16, true, 6},
                         {3, 1, 1, Format::kF16, true, 6},
                         {34, 70, 700, Format::kBF16, true, 8},
                         {9, 20, 1500, Format::kF16, true, 8}});
  if (!test::kOnHarness) {
    for (const int bits : {0, 4, 8}) {
      all.insert(all.end(),
                 {{513, 3153, 1537, Format::kBF16, true, bits}, {1100, 1536, 8960, Format::kF16, true, bits}});
    }
    all.insert(all.end(), {{250, 3000, 3700, Format::kBF16},
                           {250, 3000, 3700, Format::kBF16, true, 4},
                           {70, 50257, 768, Format::kF16},
                           {70, 50257, 768, Format::kBF16, true, 6}});
  }
  return all;
}

std::vector<Problem> problems() {
  std::vector<Problem> all = tensor_core_problems();
  for (std::size_t i = 0, count = all.size(); i < count; ++i) {
    all.push_back(all[i]);
    all.back().tensor_cores = false;
  }
  all.push_back({130, 150, 700, Format::kF32, false});
  return all;
}

INSTANTIATE_TEST_SUITE_P(Shapes, LinearTest, testing::ValuesIn(problems()));
INSTANTIATE_TEST_SUITE_P(Shapes, TilingTest, testing::ValuesIn(tensor_core_problems()));

}  // namespace
}  // namespace unspool::cuda
