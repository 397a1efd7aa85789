#include <cstring>
#include <limits>
#include <optional>

#include "gpu/sort/radix_job.h"
#include "gpu/sort/sort_fixture.h"

namespace unspool::test {
namespace {

using gpu::Order;
using gpu::radix::Tiles;

constexpr gpu::KeyType kU8 = gpu::key_type_of<std::uint8_t>();
constexpr gpu::KeyType kU16 = gpu::key_type_of<std::uint16_t>();
constexpr gpu::KeyType kF64 = gpu::key_type_of<double>();
constexpr gpu::ValueType kWord = gpu::value_type_of<std::uint32_t>();
constexpr gpu::ValueType kLongWord = gpu::value_type_of<std::uint64_t>();

struct Case {
  gpu::KeyType type;
  std::size_t count;
  gpu::ValueType value = {};
  Data data = Data::kRandom;
  gpu::SortOptions options = {};
  /// In place of the library's choice, with `portion` keys to a launch.
  std::optional<Tiles> tiles = {};
  std::int64_t portion = 1 << 28;
};

class RadixSort : public SortTest {
 protected:
  void check(const Case& c) {
    SCOPED_TRACE(testing::Message() << c.count << " keys of " << c.type.bytes << " bytes, kind "
                                    << static_cast<int>(c.type.kind) << ", values of " << c.value.bytes << ", data "
                                    << static_cast<int>(c.data) << ", first bit " << c.options.begin_bit);
    const Keys keys = make_keys(c.count, c.type, c.data, random);
    const auto count = static_cast<std::int64_t>(c.count);
    expect_order(keys, c.type, c.value, stable_order(keys, 0, c.count, c.type, c.options),
                 [&](const gpu::SortArrays& arrays, gpu::On on) {
                   if (!c.tiles) return gpu::radix_sort(arrays, count, c.options, on);
                   gpu::Call call("sort", on);
                   const gpu::BitRange bits = gpu::require_bit_range(call, c.options, c.type);
                   gpu::radix::run(call, {arrays, count, c.options.order, bits, *c.tiles, 0, c.portion});
                 });
  }
};

TEST_F(RadixSort, OrdersEveryTypeBothWays) {
  for (const gpu::KeyType type : kAllTypes) {
    for (const Order order : {Order::kAscending, Order::kDescending}) {
      check({type, 1023, kWord, Data::kExtremes, {order}});
      check({type, kOnHarness ? 500 : 70'001, {}, Data::kRandom, {order}});
    }
  }
}

TEST_F(RadixSort, SortsFloatsAtSizesWhereOthersFailed) {
  for (const std::size_t count : {0, 1, 3, 2'330, 4'864, 4'865, 23'330, 102'499, 102'500}) check({kF32, count});
}

TEST_F(RadixSort, SortsAroundTheEndsOfTiles) {
  for (const std::size_t count : {31, 32, 33, 255, 257, 6'144, 6'145}) check({kU16, count, kWord});
  for (const gpu::ValueType value : {gpu::ValueType{}, kWord, kLongWord}) {
    for (const gpu::KeyType type : {kU8, kU16, kU32, kF64}) {
      const gpu::SortOptions bits{Order::kAscending, kOnHarness ? 8 * type.bytes - 8 : 0};
      for (const Tiles tiles : {Tiles::kSmall, Tiles::kMedium, Tiles::kLarge}) {
        if (tiles == Tiles::kLarge && (type.bytes < 4 || !gpu::radix::has_large_tiles(queue.limits))) continue;
        const std::size_t tile = gpu::radix::tile_shape(tiles, type.bytes, value.bytes).size();
        for (const std::size_t count : {tile - 1, tile, tile + 1})
          check({type, count, value, Data::kRandom, bits, tiles});
        if (!kOnHarness) check({type, 12 * tile + 5, value, Data::kSkewed, bits, tiles});
      }
    }
  }
}

TEST_F(RadixSort, IsStableOnSkewedConstantAndPresortedKeys) {
  for (const Data data : kAllData) {
    check({kU32, kOnHarness ? 3'100 : 100'000, kWord, data});
    check({kOnHarness ? kU16 : kU32, kOnHarness ? 8'500 : 200'001, kWord, data, {}, Tiles::kMedium});
  }
}

TEST_F(RadixSort, SortsEnoughKeysToChooseLargerTilesItself) {
  if (kOnHarness) GTEST_SKIP() << "needs a GPU: too large for the harness";
  // An odd factor permutes the numbers below a power of two.
  for (const std::uint32_t count : {1U << 20, 1U << 24}) {
    std::vector<std::uint32_t> numbers(count);
    for (std::uint32_t i = 0; i < count; ++i) numbers[i] = i * 0x9e3779b1 % count;
    const std::uint32_t* keys = upload(numbers);
    std::uint32_t* sorted_keys = upload(numbers);
    std::uint32_t* sorted_values = upload(numbers);
    gpu::sort_pairs(keys, sorted_keys, keys, sorted_values, count, {}, queue.stream);
    std::iota(numbers.begin(), numbers.end(), 0);
    EXPECT_TRUE(download(sorted_keys, count) == numbers);
    EXPECT_TRUE(download(sorted_values, count) == numbers);
  }
}

TEST_F(RadixSort, JoinsThePortionsOfAPass) {
  // Five tiles in three launches leave the last tile empty.
  const std::int64_t tile = gpu::radix::tile_shape(Tiles::kMedium, 2, 4).size();
  check({kU16, static_cast<std::size_t>(5 * tile - 7), kWord, Data::kRandom, {}, Tiles::kMedium, 2 * tile});
  check({kU16, 9'000, {3, 1}, Data::kSkewed, {}, Tiles::kSmall, 3'000});
}

TEST_F(RadixSort, ComparesOnlyTheBitRange) {
  for (const auto& [begin, end] : {std::pair{0, 0}, {32, 32}, {0, 1}, {31, 32}, {3, 12}, {5, 29}, {16, 32}}) {
    check({kU32, 700, kWord, Data::kRandom, {Order::kAscending, begin, end}});
    check({kF32, 700, kWord, Data::kRandom, {Order::kDescending, begin, end}});
  }
  check({kF64, 700, kWord, Data::kRandom, {Order::kAscending, 27, 61}});
}

TEST_F(RadixSort, MovesValuesOfAnySize) {
  for (const gpu::ValueType value :
       {gpu::ValueType{1, 1}, {2, 2}, {3, 1}, {8, 4}, {8, 8}, {12, 4}, {32, 16}, {202, 2}}) {
    check({kU16, kOnHarness ? 3'100 : 30'000, value, Data::kFew});
  }
}

TEST_F(RadixSort, KeepsTheBitsAndOrderOfZerosAndPutsNansAtTheEnds) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const auto bits = [](const std::vector<float>& values) {
    std::vector<std::uint32_t> all(values.size());
    std::memcpy(all.data(), values.data(), sizeof(float) * values.size());
    return all;
  };
  const float* keys = upload<float>({0.F, kNan, -0.F, -kInfinity, 0.F, -0.F, -kNan, kInfinity, -1.F});
  float* sorted = upload(std::vector<float>(9));
  gpu::sort_keys(keys, sorted, 9, {}, queue.stream);
  EXPECT_EQ(bits(download(sorted, 9)), bits({-kNan, -kInfinity, -1.F, 0.F, -0.F, 0.F, -0.F, kInfinity, kNan}));
  gpu::sort_keys(keys, sorted, 9, {Order::kDescending}, queue.stream);
  EXPECT_EQ(bits(download(sorted, 9)), bits({kNan, kInfinity, 0.F, -0.F, 0.F, -0.F, -1.F, -kInfinity, -kNan}));
}

TEST_F(RadixSort, ReplaysInAGraphOnNewKeys) {
  constexpr int kCount = kOnHarness ? 3'100 : 100'000;
  const gpu::Stream stream;
  std::vector<int> keys(kCount);
  int* input = upload(keys);
  int* output = upload(keys);
  const auto sort = [&](gpu::On on) { gpu::sort_keys(input, output, kCount, {}, on); };
  const gpu::Buffer& scratch = zeros(gpu::scratch_bytes(sort));
  const gpu::Graph graph(stream, [&] { sort({stream.get(), scratch.data(), scratch.size()}); });
  for (int replay = 0; replay < 3; ++replay) {
    for (int& key : keys) key = static_cast<int>(random());
    stream.copy(input, keys.data(), sizeof(int) * kCount);
    graph.launch(stream);
    stream.wait();
    std::sort(keys.begin(), keys.end());
    EXPECT_EQ(download(output, kCount), keys);
  }
}

TEST_F(RadixSort, NeedsNoLessScratchForMoreKeys) {
  std::size_t last = 0;
  for (std::int64_t count = 1; count < std::int64_t{1} << 34; count += count / 50 + 1) {
    const std::size_t bytes = gpu::scratch_bytes([&](gpu::On on) {
      gpu::sort_keys<int>(nullptr, nullptr, count, {Order::kAscending, 0, 8}, on);
    });
    ASSERT_GE(bytes, last) << count;
    last = bytes;
  }
}

TEST_F(RadixSort, NamesAWrongArgumentAndWritesNothing) {
  const std::vector<int> before{3, 1, 2, 0, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, 1, 2};
  int* all = upload(before);
  const auto pairs = [&](const int* keys, int* sorted_keys, const int* values, int* sorted_values,
                         std::int64_t count = 4, gpu::SortOptions options = {}, gpu::On on = {}) {
    return refused([&] { gpu::sort_pairs(keys, sorted_keys, values, sorted_values, count, options, on); });
  };
  const auto with = [&](std::int64_t count, gpu::SortOptions options = {}, gpu::On on = {}) {
    return pairs(all, all + 4, all + 8, all + 12, count, options, on);
  };
  EXPECT_EQ(with(-1), "count");
  EXPECT_EQ(with(std::numeric_limits<std::int64_t>::max()), "count");
  EXPECT_EQ(with(4, {Order::kAscending, -1}), "begin_bit");
  EXPECT_EQ(with(4, {Order::kAscending, 9, 8}), "begin_bit");
  EXPECT_EQ(with(4, {Order::kAscending, 0, 33}), "end_bit");
  EXPECT_EQ(with(4, {}, {queue.stream, zeros(256).data(), 256}), "scratch");
  EXPECT_EQ(pairs(nullptr, all + 4, all + 8, all + 12), "keys");
  EXPECT_EQ(pairs(all, all + 4, nullptr, all + 12), "values");
  EXPECT_EQ(pairs(all, all, all + 8, all + 12), "sorted_keys");
  EXPECT_EQ(pairs(all, all + 5, all + 8, all + 12), "sorted_keys");
  EXPECT_EQ(pairs(all, all + 4, all + 12, all + 7), "sorted_values");
  EXPECT_EQ(refused([&] { gpu::radix_sort({{3}, all, all + 4}, 4); }), "key_type");
  EXPECT_EQ(refused([&] { gpu::radix_sort({kU32, all, all + 4, {4, 0}, all + 8, all + 12}, 4); }), "value_type");
  EXPECT_EQ(refused([&] { gpu::radix_sort({kU32, reinterpret_cast<char*>(all) + 1, all + 8}, 4); }), "keys");
  EXPECT_EQ(download(all, before.size()), before);
}

}  // namespace
}  // namespace unspool::test
