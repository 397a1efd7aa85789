// The attention kernels alone, against sums in double, over pages that are shuffled and hold NaN where nothing was
// written.

#include "backend/cuda/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backend/cuda/tiers.h"
#include "base/quant/e4m3.h"

namespace unspool::cuda {
namespace {

struct Attending {
  Tier tier;
  DType type;
  int head_size;
  int heads;
  int kv_heads;
  /// The queries are the last `rows` of so many tokens.
  int tokens;
  int rows;
  int window = AttentionParams::kNoWindow;
  bool is_fp8 = false;
};

class AttentionTest : public test::KernelTest, public testing::WithParamInterface<Attending> {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (IsSkipped()) return;
    const Attending& a = GetParam();
    if (const std::string reason = test::skip_reason(a.tier, a.type); !reason.empty()) GTEST_SKIP() << reason;
    queue.limits.wgmma = a.tier == Tier::kWgmma;
    pages_.resize(divide_up(a.tokens, kPageTokens));
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, random_);
    params_ = {.heads = a.heads,
               .cache = {nullptr, a.kv_heads, a.head_size, std::int64_t{2} * a.kv_heads * kPageTokens * a.head_size, 0,
                         a.is_fp8},
               .scale = 2 / std::sqrt(static_cast<float>(a.head_size)),
               .window = a.window};
    cache.assign(pages_.size() * params_.cache.page_values, NAN);
    for (int token = 0; token < a.tokens; ++token) {
      for (int run = 0; run < 2 * a.kv_heads; ++run) {
        std::generate_n(&cache[place_of(token, run / 2, run % 2)], a.head_size, [&] { return random_value(); });
      }
    }
    queries_.resize(std::size_t{1} * a.rows * params_.stride());
    std::ranges::generate(queries_, [&] { return random_value(); });
    params_.queries = upload_as(activations(), queries_);
    upload_cache();
  }

  std::size_t place_of(int token, int kv_head, int part) const {
    return pages_[token / kPageTokens] * params_.cache.page_values + params_.cache.run_start(kv_head, part) +
           std::int64_t{token % kPageTokens} * GetParam().head_size;
  }

  void upload_cache() {
    std::vector<std::uint8_t> codes(cache.size());
    std::ranges::transform(cache, codes.begin(), quant::e4m3_code);
    params_.cache.data = GetParam().is_fp8 ? upload(codes) : upload_as(GetParam().type, cache);
  }

  std::vector<float> prefill(int tile_rows) {
    std::vector<QueryTile> tiles;
    for (int row = 0; row < GetParam().rows; row += tile_rows) {
      const int rows = std::min(tile_rows, GetParam().rows - row);
      tiles.push_back({row, rows, position_of(row), 0, position_of(row) + rows});
    }
    return output_of([&] {
      prefill_attention(
          queue, precision(),
          {params_, upload(tiles), static_cast<int>(tiles.size()), upload(pages_), true, GetParam().rows});
    });
  }

  /// Of the first `rows` queries.
  std::vector<float> decode(int rows) {
    std::vector<KeySplit> splits;
    for (int row = 0; row < rows; ++row) {
      const int keys = position_of(row) + 1;
      for (int first = 0; first < keys; first += KeySplit::kKeys) {
        KeySplit& split =
            splits.emplace_back(KeySplit{row, 1, keys - 1 - first, std::min(KeySplit::kKeys, keys - first),
                                         keys - 1 - first, first / KeySplit::kKeys, divide_up(keys, KeySplit::kKeys)});
        std::copy_n(&pages_[first / kPageTokens], divide_up(split.keys, kPageTokens), split.pages);
      }
    }
    // As a CUDA graph's padding.
    splits.emplace_back();
    const std::size_t slots = splits.size() * GetParam().heads;
    std::vector<float> all = output_of([&] {
      decode_attention(queue, precision(),
                       {params_, upload(splits), static_cast<int>(splits.size()), 1, KeySplit::kPages,
                        upload(std::vector<float>(slots * GetParam().head_size, NAN)),
                        upload(std::vector<float2>(slots)), upload(std::vector<int>(slots))});
    });
    all.resize(std::size_t{1} * rows * params_.stride());
    return all;
  }

  void expect_exact(const std::vector<float>& result) const {
    const Attending& a = GetParam();
    // Values are about 1, and the softmax's weights and the output are each rounded once.
    const double tolerance = activations() == DType::kBF16 ? 0x1p-6 : activations() == DType::kF16 ? 0x1p-9 : 1e-5;
    for (int row = 0; row < std::ssize(result) / params_.stride(); row += 1 + row / 20) {
      std::vector<double> expected;
      for (int head = 0; head < a.heads; ++head) std::ranges::copy(exact(row, head), std::back_inserter(expected));
      expected.resize(params_.stride());
      for (int i = 0; i < params_.stride(); ++i) {
        ASSERT_NEAR(result[std::size_t{1} * row * params_.stride() + i], expected[i], tolerance) << row << ", " << i;
      }
    }
  }

  std::vector<float> cache;

 private:
  static int position_of(int row) { return GetParam().tokens - GetParam().rows + row; }
  static DType activations() { return GetParam().tier == Tier::kSimt ? DType::kF32 : GetParam().type; }
  static Precision precision() {
    return {GetParam().type == DType::kF16 ? Format::kF16 : Format::kBF16, GetParam().tier != Tier::kSimt};
  }

  /// One that every format holds.
  float random_value() {
    return quant::e4m3_value(quant::e4m3_code(std::uniform_real_distribution<float>(-2, 2)(random_)));
  }

  void* upload_as(DType type, const std::vector<float>& values) {
    std::vector<char> stored(values.size() * size_of(type));
    convert(values.data(), DType::kF32, stored.data(), type, values.size());
    return upload(stored);
  }

  template <class Launch>
  std::vector<float> output_of(Launch launch) {
    std::vector<float> values(queries_.size(), NAN);
    params_.output = upload_as(activations(), values);
    launch();
    const std::vector<char> stored =
        download(static_cast<char*>(params_.output), values.size() * size_of(activations()));
    convert(stored.data(), activations(), values.data(), DType::kF32, values.size());
    return values;
  }

  std::vector<double> exact(int row, int head) const {
    const int size = GetParam().head_size;
    const float* query = &queries_[std::size_t{1} * row * params_.stride() + std::size_t{1} * head * size];
    std::vector<double> output(size);
    double total = 0;
    for (int token = std::max(0, position_of(row) + 1 - params_.window); token <= position_of(row); ++token) {
      const float* key = &cache[place_of(token, head / params_.group(), 0)];
      const float* value = &cache[place_of(token, head / params_.group(), 1)];
      const double weight = std::exp(params_.scale * std::inner_product(query, query + size, key, 0.0));
      total += weight;
      for (int i = 0; i < size; ++i) output[i] += weight * value[i];
    }
    for (double& sum : output) sum /= total;
    return output;
  }

  std::mt19937 random_{11};
  std::vector<int> pages_;
  std::vector<float> queries_;
  AttentionParams params_{};
};

TEST_P(AttentionTest, PrefillIsRightHoweverThePromptIsCut) {
  const std::vector<float> whole = prefill(QueryTile::kMaxRows);
  expect_exact(whole);
  EXPECT_EQ(prefill(53), whole);
}

TEST_P(AttentionTest, DecodeIsRightOnACardOfAnySize) {
  const int rows = std::min(GetParam().rows, test::kOnHarness ? 3 : 100);
  // Few multiprocessors take the persistent kernel.
  queue.limits.multiprocessors = test::kOnHarness ? 1 : 7;
  const std::vector<float> crowded = decode(rows);
  expect_exact(crowded);
  queue.limits.multiprocessors = 10000;
  EXPECT_EQ(decode(rows), crowded);
}

TEST_P(AttentionTest, DoesNotHideANan) {
  cache[place_of(GetParam().tokens - GetParam().rows, 0, 1) + 5] = NAN;
  upload_cache();
  const std::vector<float> result = decode(1);
  EXPECT_TRUE(std::ranges::any_of(result, [](float value) { return std::isnan(value); }));
}

std::vector<Attending> cases() {
  constexpr int kAll = AttentionParams::kNoWindow;
  using enum Tier;
  using enum DType;
  std::vector<Attending> all = {
      {kWgmma, kBF16, 40, 2, 1, 300, 135},         {kWgmma, kF16, 80, 1, 1, 270, 70, 100},
      {kWgmma, kF16, 136, 2, 2, 140, 5},           {kMma, kF16, 16, 1, 1, 290, 70, kAll, true},
      {kMma, kBF16, 144, 2, 1, 290, 3, 200, true}, {kSimt, kBF16, 80, 2, 1, 270, 3, kAll, true}};
  if (test::kOnHarness) return all;
  for (const Tier tier : {kSimt, kMma, kWgmma}) {
    for (const bool is_fp8 : {false, true}) {
      all.insert(all.end(), {{tier, kBF16, 128, 14, 2, 1500, 1400, kAll, is_fp8},
                             {tier, kF16, 64, 18, 1, 1100, 1100, 300, is_fp8},
                             {tier, kF16, 256, 4, 4, 2001, 700, kAll, is_fp8}});
    }
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Shapes, AttentionTest, testing::ValuesIn(cases()));

}  // namespace
}  // namespace unspool::cuda
