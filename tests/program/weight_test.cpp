#include "base/weight.h"

#include <algorithm>
#include <numeric>

#include "support/expect_error.h"
#include "support/scratch_folder.h"

namespace unspool::test {
namespace {

using Floats = std::vector<float>;

/// Holds 0, 1, 2 and so on, modulo a prime that every format can count to.
Weight counting(int rows, int columns, DType type = DType::kF32) {
  Floats values(static_cast<std::size_t>(rows) * columns);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  return Weight::from_values({"counting", type, rows, columns}, values);
}

TEST(Weight, TransposesAcrossTiles) {
  constexpr int kRows = 131;
  constexpr int kColumns = 70;
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    const Weight transposed = counting(kRows, kColumns, type).transposed();
    Floats expected;
    for (int column = 3; column < kColumns; ++column) {
      for (int row = 0; row < kRows; ++row) expected.push_back(static_cast<float>((row * kColumns + column) % 251));
    }
    EXPECT_EQ(transposed.slice_rows(3, kColumns - 3).to_floats(), expected);
    EXPECT_EQ(transposed.transposed().to_floats(), counting(kRows, kColumns).to_floats());
  }
}

TEST(Weight, ConsecutiveRowsCanBeTransposed) {
  EXPECT_EQ(counting(4, 3, DType::kBF16).slice_rows(1, 2).transposed().to_floats(), (Floats{3, 6, 4, 7, 5, 8}));
}

TEST(Weight, QuantisedRowsKeepTheirFormatThroughViews) {
  const quant::WeightFormat q4{quant::FormatId::kQ4K, 256};
  const quant::WeightFormat q6{quant::FormatId::kQ6K, 256};
  const Weight first = Weight::random({"first", DType::kBF16, 4, 256}, {1, 0, 1}, q4);
  const Weight second = Weight::random({"second", DType::kBF16, 3, 256}, {2, 0, 1}, q6);
  const Weight joined = Weight::concatenate(std::vector{first, first.slice_rows(2, 1), second, counting(2, 256)});
  EXPECT_EQ(joined.format(), std::nullopt);
  const std::vector<Weight> parts = joined.parts();
  ASSERT_EQ(parts.size(), 3);
  EXPECT_EQ(parts[0].format(), q4);
  EXPECT_EQ(parts[0].slice_rows(4, 1).to_floats(), first.gather_rows(std::vector<std::int64_t>{2}).to_floats());
  EXPECT_EQ(parts[1].format(), q6);
  EXPECT_EQ(parts[1].to_floats(), second.to_floats());
  EXPECT_EQ(parts[2].format(), std::nullopt);
  EXPECT_EQ(second.parts().front().identity(), second.identity());
  EXPECT_EQ(joined.widened().parts().size(), 1);
  EXPECT_EQ(joined.widened().to_floats(), joined.to_floats());
  EXPECT_EQ(second.transposed().transposed().to_floats(), second.to_floats());
}

TEST(Weight, RandomCodesOfEveryFormatHaveTheSpreadThatWasAskedFor) {
  for (int id = 0; id < quant::kFormatCount; ++id) {
    const quant::WeightFormat format{static_cast<quant::FormatId>(id), 128};
    const Floats values = Weight::random({"w", DType::kBF16, 40, 333}, {7, 0, 0.05F}, format).to_floats();
    double mean = 0;
    double square = 0;
    for (const float value : values) {
      mean += value / static_cast<double>(values.size());
      square += value * value / static_cast<double>(values.size());
    }
    const double wanted = 0.05 / std::sqrt(3.0);
    EXPECT_NEAR(mean, 0, 0.25 * wanted) << id;
    EXPECT_NEAR(std::sqrt(square), wanted, 0.5 * wanted) << id;
  }
}

TEST(Weight, ViewsCompose) {
  const Weight joined = Weight::concatenate(
      std::vector{counting(3, 2, DType::kF16).slice_rows(1, 2), counting(2, 3, DType::kBF16).transposed()});
  EXPECT_EQ(joined.type(), DType::kF32);
  EXPECT_EQ(joined.to_floats(), (Floats{2, 3, 4, 5, 0, 3, 1, 4, 2, 5}));

  const Weight gathered = joined.gather_rows(std::vector<std::int64_t>{4, 0, 2, 0});
  std::vector<std::uint16_t> bits(4);
  gathered.read_rows(1, 2, DType::kF16, bits.data());
  EXPECT_EQ(bits, (std::vector<std::uint16_t>{0x4000, 0x4200, 0, 0x4200}));
  EXPECT_NE(gathered.identity(), joined.identity());
}

TEST(Weight, KnowsAnotherViewOfTheSameStoredNumbers) {
  const ScratchFolder folder;
  const auto file = std::make_shared<const MappedFile>(folder.write("w", "0123456789"));
  const auto view = [&](DType type, std::size_t offset) { return Weight::mapped({"w", type, 2, 2}, file, offset); };
  const Weight weight = view(DType::kF16, 0);
  EXPECT_TRUE(weight.is_alias_of(view(DType::kF16, 0)));
  EXPECT_FALSE(weight.is_alias_of(view(DType::kF16, 2)));
  EXPECT_FALSE(weight.is_alias_of(view(DType::kBF16, 0)));
  EXPECT_FALSE(weight.is_alias_of(weight.transposed()));
  EXPECT_FALSE(weight.is_alias_of(weight.gather_rows(std::vector<std::int64_t>{1, 0})));
  EXPECT_FALSE(
      Weight::random({"a", DType::kF16, 2, 2}, {1}).is_alias_of(Weight::random({"b", DType::kF16, 2, 2}, {2})));
}

TEST(Weight, ReadsAnUnalignedFileAgainAfterItsPagesAreDropped) {
  const ScratchFolder folder;
  const auto file = std::make_shared<const MappedFile>(folder.write("w", "?\x80\x3f\x40\x40\xa0\x40\xe0\x40"));
  const Weight weight = Weight::mapped({"w", DType::kBF16, 2, 2}, file, 1);
  EXPECT_EQ(weight.to_floats(), (Floats{1, 3, 5, 7}));
  weight.drop_pages();
  EXPECT_EQ(weight.transposed().to_floats(), (Floats{1, 5, 3, 7}));
  EXPECT_TRUE(fails_with([&] { Weight::mapped({"w", DType::kBF16, 2, 2}, file, 2); }, {"past the end"}));
}

TEST(Weight, RandomValuesFillTheirRangeHoweverTheyAreRead) {
  const Weight weight = Weight::random({"r", DType::kF32, 100, 100}, {.seed = 1, .centre = 3, .spread = 2});
  const Floats values = weight.to_floats();
  EXPECT_NEAR(std::ranges::min(values), 1, 0.01);
  EXPECT_NEAR(std::ranges::max(values), 5, 0.01);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / 1e4, 3, 0.05);
  EXPECT_EQ(weight.slice_rows(99, 1).to_floats(), Floats(values.end() - 100, values.end()));
  EXPECT_TRUE(Weight::concatenate(std::vector{weight, weight.transposed()}).random_fill());
  EXPECT_FALSE(Weight::concatenate(std::vector{weight, counting(1, 100)}).random_fill());
}

TEST(Weight, RemembersTheBitsThatItWasWidenedFrom) {
  const Weight::Layout layout{"q", DType::kBF16, 4, 512};
  const Weight q4 = Weight::random(layout, {.spread = 1}, {quant::FormatId::kQ4K, 256});
  const Weight q6 = Weight::random(layout, {.spread = 1}, {quant::FormatId::kQ6K, 256});
  EXPECT_EQ(q4.widened_from(), 0);
  EXPECT_EQ(counting(3, 2).widened().transposed().widened_from(), 0);
  // Their blocks of 256 take 144 and 210 bytes in a file.
  EXPECT_EQ(q4.widened().slice_rows(1, 2).widened_from(), 4.5);
  EXPECT_EQ(q6.slice_rows(1, 2).transposed().widened_from(), 6.5625);
  EXPECT_EQ(Weight::concatenate(std::vector{q4, q6}).widened().widened_from(), (4.5 + 6.5625) / 2);
}

TEST(Weight, RefusesImpossibleViews) {
  const Weight weight = counting(3, 2);
  EXPECT_TRUE(fails_with<Error>([&] { weight.slice_rows(2, 2); }, {"counting", "3 rows"}));
  EXPECT_TRUE(fails_with<Error>([&] { weight.gather_rows(std::vector<std::int64_t>{-1}); }, {"out of range"}));
  EXPECT_TRUE(fails_with<Error>(
      [&] {
        weight.gather_rows(std::vector<std::int64_t>{0, 2}).transposed();
      },
      {"transpose"}));
  EXPECT_TRUE(fails_with<Error>([&] { Weight::concatenate(std::vector{weight, counting(3, 3)}); }, {"columns"}));
}

}  // namespace
}  // namespace unspool::test
