// The embedding bag against plain loops in double precision. tests/python/test_torch.py compares it with PyTorch.

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

#include "base/dtype.h"
#include "gpu/kernel_fixture.h"
#include "unspool/gpu/embedding_bag.h"

namespace unspool::test {
namespace {

using gpu::Optimiser;
using gpu::Pooling;
using std::int64_t;
using std::vector;
using Rule = Optimiser::Rule;

struct Case {
  int rows;
  int width;
  int bags;
  /// A bag has up to so many keys.
  int longest;
  DType type = DType::kF32;
  Pooling pooling = Pooling::kSum;
  bool weighted = false;
  bool narrow_indices = false;
  /// One key then fills half of the batch.
  bool skewed = false;
};

class EmbeddingBag : public KernelTest {
 protected:
  void make(const Case& wanted) {
    shape = wanted;
    offsets = {0};
    keys.clear();
    for (int bag = 0; bag < shape.bags; ++bag) {
      for (auto left = random() % (shape.longest + 1); left > 0; --left) {
        keys.push_back(shape.skewed && random() % 2 == 0 ? shape.rows / 2
                                                         : static_cast<int64_t>(random() % shape.rows));
      }
      offsets.push_back(std::ssize(keys));
    }
    weights = draw(keys.size());
    gradient = draw(std::size_t{1} * shape.bags * shape.width);
    const vector<float> values = draw(size());
    vector<char> stored(size() * size_of(shape.type));
    convert(values.data(), DType::kF32, stored.data(), shape.type, size());
    using Type = gpu::Table::Type;
    const Type type = shape.type == DType::kF32 ? Type::kF32 : shape.type == DType::kF16 ? Type::kF16 : Type::kBF16;
    table = {upload(stored), type, shape.rows, shape.width};
    faults = upload(vector<gpu::BagFaults>{{7, 7}});
  }

  gpu::Bags bags() {
    const auto send = [&](const vector<int64_t>& values) -> gpu::Indices {
      if (shape.narrow_indices) return upload(vector<std::int32_t>(values.begin(), values.end()));
      return upload(values);
    };
    return {send(keys), std::ssize(keys), send(offsets),
            shape.bags, shape.pooling,    shape.weighted ? upload(weights) : nullptr};
  }

  std::size_t size() const { return std::size_t{1} * shape.rows * shape.width; }

  vector<float> table_now() {
    vector<float> values(size());
    const vector<char> stored = download(static_cast<const char*>(table.values), size() * size_of(shape.type));
    convert(stored.data(), shape.type, values.data(), DType::kF32, size());
    return values;
  }

  std::pair<int64_t, int64_t> found_faults() {
    const gpu::BagFaults found = download(faults, 1)[0];
    return {found.key, found.offset};
  }

  vector<float> pool() {
    float* pooled = upload(vector<float>(gradient.size(), 99));
    gpu::embedding_bag(table, bags(), pooled, faults, queue.stream);
    return download(pooled, gradient.size());
  }

  std::pair<vector<int64_t>, vector<float>> row_gradients() {
    const std::size_t most = std::min<std::size_t>(keys.size(), shape.rows);
    const gpu::RowGradients out{upload(vector<int64_t>(most)), upload(vector<float>(most * shape.width, NAN)),
                                upload(vector<int64_t>{-5})};
    gpu::embedding_bag_gradients(table, bags(), upload(gradient), out, faults, queue.stream);
    const int64_t count = download(out.count, 1)[0];
    return {download(out.rows, count), download(out.gradients, count * shape.width)};
  }

  /// Calls visit(place in the batch, place in the table, factor) for each value of each key.
  template <class Visit>
  void for_each_term(Visit visit) const {
    for (int64_t bag = 0; bag < shape.bags; ++bag) {
      const auto length = static_cast<double>(offsets[bag + 1] - offsets[bag]);
      for (int64_t at = offsets[bag]; at < offsets[bag + 1]; ++at) {
        const double factor = (shape.weighted ? weights[at] : 1) / (shape.pooling == Pooling::kMean ? length : 1);
        for (int x = 0; x < shape.width; ++x) visit(bag * shape.width + x, keys[at] * shape.width + x, factor);
      }
    }
  }

  vector<float> draw(std::size_t count) {
    vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
    return values;
  }

  std::mt19937 random{3};
  Case shape{};
  vector<int64_t> keys;
  vector<int64_t> offsets;
  vector<float> weights;
  vector<float> gradient;
  gpu::Table table;
  gpu::BagFaults* faults = nullptr;
};

constexpr std::pair<int64_t, int64_t> kNoFaults{-1, -1};

vector<Case> cases() {
  vector<Case> all = {{1, 1, 1, 3},
                      {5, 4, 0, 0},
                      {5, 3, 4, 0},
                      {1, 4, 30, 9},
                      {300, 8, 60, 6, DType::kF16, Pooling::kMean, false, true},
                      {40, 7, 90, 5, DType::kBF16, Pooling::kSum, true},
                      {9, 5, 40, 4, DType::kF16, Pooling::kMean, true},
                      {700, 12, 150, 20, DType::kBF16, Pooling::kMean, true, true, true},
                      {64, 133, 9, 30, DType::kF32, Pooling::kSum, true, false, true}};
  // Columns go in panels, the last of which is narrower.
  all.push_back({50, 68, kOnHarness ? 800 : 40000, 1});
  if (!kOnHarness) {
    all.push_back({3000, 259, 20000, 3, DType::kF16, Pooling::kMean});
    all.push_back({20000, 128, 4097, 52, DType::kF32, Pooling::kMean, true, false, true});
    all.push_back({100003, 17, 30000, 9, DType::kF16, Pooling::kSum, false, true});
  }
  return all;
}

TEST_F(EmbeddingBag, PoolsAndSumsGradientsWithTheSameBitsTwice) {
  for (const Case& each : cases()) {
    SCOPED_TRACE(testing::Message() << each.rows << " x " << each.width);
    make(each);
    const vector<float> values = table_now();
    vector<double> pooled(gradient.size());
    vector<double> sums(size());
    vector<double> magnitudes(size());
    for_each_term([&](int64_t in_batch, int64_t in_table, double factor) {
      pooled[in_batch] += factor * values[in_table];
      sums[in_table] += factor * gradient[in_batch];
      magnitudes[in_table] += std::abs(factor * gradient[in_batch]);
    });
    const vector<float> result = pool();
    EXPECT_EQ(found_faults(), kNoFaults);
    for (std::size_t i = 0; i < result.size(); ++i) ASSERT_NEAR(result[i], pooled[i], 2e-7 * each.longest) << i;
    EXPECT_EQ(pool(), result);

    const auto found = row_gradients();
    vector<int64_t> unique = keys;
    std::ranges::sort(unique);
    unique.erase(std::unique(unique.begin(), unique.end()), unique.end());
    ASSERT_EQ(found.first, unique);
    for (std::size_t i = 0; i < found.second.size(); ++i) {
      const std::size_t at = unique[i / each.width] * each.width + i % each.width;
      ASSERT_NEAR(found.second[i], sums[at], 1e-6 * magnitudes[at]) << i;
    }
    EXPECT_EQ(row_gradients(), found);
  }
}

TEST_F(EmbeddingBag, UpdatesOnlyTheTouchedRowsByEachRule) {
  for (const Case& each : cases()) {
    for (const Rule rule : {Rule::kSgd, Rule::kAdaGrad, Rule::kAdam}) {
      SCOPED_TRACE(testing::Message() << each.rows << " x " << each.width << ", rule " << static_cast<int>(rule));
      make(each);
      const vector<float> values = table_now();
      const vector<float> means = draw(size());
      vector<float> squares = draw(size());
      for (float& square : squares) square = 0.1F + std::abs(square);
      const auto [rows, sums] = row_gradients();
      const Optimiser optimiser{rule, 0.25F, upload(squares), 0.125F, upload(means), 3, 0.5, 0.75};
      gpu::embedding_bag_update(table, bags(), upload(gradient), optimiser, faults, queue.stream);

      vector<float> got[] = {table_now(), download(optimiser.squares, size()), download(optimiser.means, size())};
      const double rounding = each.type == DType::kF32 ? 1e-6 : each.type == DType::kF16 ? 0x1p-11 : 0x1p-8;
      for (std::size_t i = 0; i < sums.size(); ++i) {
        const std::size_t at = rows[i / each.width] * each.width + i % each.width;
        const double g = sums[i];
        const bool adam = rule == Rule::kAdam;
        const double square = adam ? 0.75 * squares[at] + 0.25 * g * g : squares[at] + (rule == Rule::kSgd ? 0 : g * g);
        const double mean = adam ? 0.5 * means[at] + 0.5 * g : means[at];
        const double top = adam ? mean * std::sqrt(1 - 0.75 * 0.75 * 0.75) / (1 - 0.125) : g;
        const double value = values[at] - 0.25 * top / (rule == Rule::kSgd ? 1 : std::sqrt(square) + 0.125);
        // What has been checked is put back, so that all the rest can be compared exactly.
        ASSERT_NEAR(std::exchange(got[0][at], values[at]), value, rounding * std::abs(value) + 1e-6) << at;
        ASSERT_NEAR(std::exchange(got[1][at], squares[at]), square, 1e-6 * square) << at;
        ASSERT_NEAR(std::exchange(got[2][at], means[at]), mean, 1e-6 * (1 + std::abs(mean))) << at;
      }
      EXPECT_TRUE(got[0] == values && got[1] == squares && got[2] == means);
    }
  }
}

TEST_F(EmbeddingBag, ReportsTheFirstFaultAndChangesNothing) {
  const auto expect_refusal = [&](const std::pair<int64_t, int64_t>& wanted) {
    const vector<float> before = table_now();
    EXPECT_TRUE(std::ranges::all_of(pool(), [](float value) { return std::isnan(value); }));
    EXPECT_EQ(found_faults(), wanted);
    EXPECT_TRUE(row_gradients().first.empty());
    EXPECT_EQ(found_faults(), wanted);
    const Optimiser optimiser{Rule::kAdaGrad, 1, upload(vector<float>(size()))};
    gpu::embedding_bag_update(table, bags(), upload(gradient), optimiser, faults, queue.stream);
    EXPECT_EQ(found_faults(), wanted);
    EXPECT_EQ(table_now(), before);
    EXPECT_EQ(download(optimiser.squares, size()), vector<float>(size()));
  };
  const Case usual{50, 4, 40, 9, DType::kF32, Pooling::kMean};
  for (const int64_t key : {int64_t{-1}, int64_t{50}, int64_t{1} << 32}) {
    make(usual);
    keys[9] = keys.back() = key;
    expect_refusal({9, -1});
  }
  using Change = std::array<int64_t, 3>;
  for (const auto [at, offset, noticed] : {Change{0, 1, 0}, {20, -4, 20}, {20, int64_t{1} << 40, 21}, {40, 9999, 40}}) {
    make(usual);
    offsets[at] = offset;
    expect_refusal({-1, noticed});
  }
}

TEST_F(EmbeddingBag, NamesAWrongArgument) {
  make({5, 4, 3, 3});
  const auto refused = [&](const gpu::Table& wrong_table, const Optimiser& optimiser) -> std::string {
    try {
      gpu::embedding_bag_update(wrong_table, bags(), upload(gradient), optimiser, faults, queue.stream);
    } catch (const InputError& error) {
      return std::string(error.param());
    }
    return "nothing";
  };
  float* state = upload(vector<float>(size()));
  EXPECT_EQ(refused({nullptr, table.type, 5, 4}, {}), "table");
  EXPECT_EQ(refused({table.values, table.type, int64_t{1} << 32, 4}, {}), "rows");
  EXPECT_EQ(refused({table.values, table.type, 5, -1}, {}), "width");
  EXPECT_EQ(refused(table, {Rule::kSgd, NAN}), "learning_rate");
  EXPECT_EQ(refused(table, {Rule::kAdaGrad, 1}), "squares");
  EXPECT_EQ(refused(table, {Rule::kAdaGrad, 1, state, 0}), "epsilon");
  EXPECT_EQ(refused(table, {Rule::kAdam, 1, state, 1, state}), "means");
  EXPECT_EQ(refused(table, {Rule::kAdam, 1, state, 1, nullptr, 0}), "step");
}

TEST_F(EmbeddingBag, ScratchGrowsWithTheBatchAndNotWithTheTable) {
  const auto bytes = [](int64_t rows, int64_t key_count) {
    return gpu::scratch_bytes([&](gpu::On on) {
      gpu::embedding_bag_update({nullptr, {}, rows, 128}, {{}, key_count, {}, 1000}, nullptr, {}, nullptr, on);
    });
  };
  EXPECT_LT(bytes(4'000'000'000, 1'000'000), 80'000'000U);
  EXPECT_LT(bytes(4'000'000'000, 1'000'000), bytes(20'000, 1'000'000) * 11 / 10);
  EXPECT_GT(bytes(20'000, 2'000'000), bytes(20'000, 1'000'000) * 19 / 10);
}

TEST_F(EmbeddingBag, ReachesValuesBeyond32Bits) {
  constexpr int64_t kRows = (int64_t{1} << 30) + 3;
  if (kOnHarness || gpu::free_memory(gpu::open_device(0)) < 9 * kRows) GTEST_SKIP() << "needs a GPU with 10 GB";
  make({1, 4, 1, 0, DType::kBF16});
  const gpu::Buffer huge = gpu::Buffer::on_device(8 * kRows);
  ASSERT_EQ(cudaMemsetAsync(huge.data(), 0, huge.size(), queue.stream), cudaSuccess);
  table.values = huge.data();
  table.rows = kRows;
  keys = {kRows - 1, kRows - 1};
  offsets = {0, 2};
  gradient = {1, 2, 3, 4};
  gpu::embedding_bag_update(table, bags(), upload(gradient), {Rule::kSgd, 1}, faults, queue.stream);
  EXPECT_EQ(bf16_to_float(download(huge.as<std::uint16_t>() + 4 * kRows - 1, 1)[0]), -8);
  EXPECT_EQ(pool(), (vector<float>{-4, -8, -12, -16}));
}

}  // namespace
}  // namespace unspool::test
