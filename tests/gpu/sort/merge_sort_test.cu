#include "gpu/sort/sort_fixture.h"
#include "unspool/gpu/sort.cuh"

namespace unspool::test {
namespace {

/// Has state, and many equal keys.
struct ByRemainder {
  std::uint32_t divisor;

  __host__ __device__ bool operator()(std::uint32_t left, std::uint32_t right) const {
    // 0 stands for a comparator that is no order at all.
    return divisor == 0 ? (left * 31 ^ right) % 3 == 0 : left % divisor < right % divisor;
  }
};

struct Record {
  std::uint32_t words[50];
};

struct ByFirstWord {
  __device__ bool operator()(const Record& left, const Record& right) const { return left.words[0] < right.words[0]; }
};

class MergeSort : public SortTest {
 protected:
  template <class Key, class Value, class Less>
  void check(std::size_t count, Data data, Less less, std::uint32_t divisor) {
    SCOPED_TRACE(testing::Message() << count << " keys, data " << static_cast<int>(data));
    constexpr bool kPairs = !std::is_void_v<Value>;
    const Keys keys = make_keys(count, kU32, data, random);
    Keys compared = keys;
    for (std::uint64_t& key : compared) key %= divisor;
    gpu::ValueType value_type;
    if constexpr (kPairs) value_type = gpu::value_type_of<Value>();
    const auto sort = [&](const gpu::SortArrays& arrays, gpu::On on) {
      const auto* input = static_cast<const Key*>(arrays.keys);
      auto* output = static_cast<Key*>(arrays.sorted_keys);
      const auto items = static_cast<std::int64_t>(count);
      if constexpr (kPairs) {
        gpu::merge_sort_pairs(input, output, static_cast<const Value*>(arrays.values),
                              static_cast<Value*>(arrays.sorted_values), items, less, on);
      } else {
        gpu::merge_sort_keys(input, output, items, less, on);
      }
    };
    expect_order(keys, {sizeof(Key)}, value_type, stable_order(compared, 0, count, kU32, {}), sort);
  }
};

constexpr int kTile = gpu::merge::Tile<std::uint32_t, int>::kSize;

TEST_F(MergeSort, SortsAroundTheEndsOfTiles) {
  for (const int count : {0, 1, 3, 15, 16, 2'330, kTile - 1, kTile, kTile + 1, 2 * kTile, 2 * kTile + 1, 4'864, 4'865,
                          23'330, 102'499, 102'500}) {
    check<std::uint32_t, void>(count, Data::kRandom, ByRemainder{1'000}, 1'000);
  }
}

TEST_F(MergeSort, IsStableOnSkewedConstantAndPresortedKeys) {
  for (const Data data : kAllData) {
    check<std::uint32_t, int>((kOnHarness ? 4 : 70) * kTile + 77, data, ByRemainder{1U << 31}, 1U << 31);
  }
}

TEST_F(MergeSort, SortsAroundTheEndsOfLargeTiles) {
  constexpr int kLarge = gpu::merge::Tile<std::uint32_t, int, gpu::merge::Size::kLarge>::kSize;
  const int least = 8 * queue.limits.multiprocessors * kLarge;
  check<std::uint32_t, void>(least + kLarge + 1, Data::kRandom, ByRemainder{1'000}, 1'000);
  check<std::uint32_t, int>(least + 1, Data::kRandom, ByRemainder{1'000}, 1'000);
  if (kOnHarness) return;
  for (const int count : {least - 1, least, least + kLarge, least + 2 * kLarge - 1}) {
    check<std::uint32_t, int>(count, Data::kFew, ByRemainder{1U << 31}, 1U << 31);
  }
}

TEST_F(MergeSort, SortsLargeKeysAndValues) {
  for (const int count : {31, 33, 1'000}) check<Record, Record>(count, Data::kFew, ByFirstWord{}, ~0U);
}

TEST_F(MergeSort, ReadsOnlyItsKeysUnderAComparatorThatIsNoOrder) {
  std::vector<std::uint32_t> keys(9 * kTile + 5);
  for (std::uint32_t& key : keys) key = static_cast<std::uint32_t>(random()) | 1;
  std::uint32_t* output = upload(std::vector<std::uint32_t>(keys.size()));
  gpu::merge_sort_keys(upload(keys), output, 9 * kTile + 5, ByRemainder{0}, queue.stream);
  std::sort(keys.begin(), keys.end());
  for (const std::uint32_t key : download(output, keys.size())) {
    ASSERT_TRUE(std::binary_search(keys.begin(), keys.end(), key));
  }
}

TEST_F(MergeSort, RunsInAGraphAndNamesAWrongArgument) {
  constexpr int kCount = 2 * kTile;
  std::vector<std::uint32_t> keys(kCount);
  std::iota(keys.rbegin(), keys.rend(), 0);
  std::uint32_t* input = upload(keys);
  std::uint32_t* output = upload(keys);
  const ByRemainder less{kCount};
  const auto sort = [&](gpu::On on) { gpu::merge_sort_keys(input, output, kCount, less, on); };
  const gpu::Buffer& scratch = zeros(gpu::scratch_bytes(sort));
  const gpu::Stream stream;
  EXPECT_EQ(refused([&] { sort({stream.get(), scratch.data(), scratch.size() - 1}); }), "scratch");
  EXPECT_EQ(refused([&] { gpu::merge_sort_keys(input, input + 1, 2, less); }), "sorted_keys");
  EXPECT_EQ(refused([&] { gpu::merge_sort_keys(input, output, -2, less); }), "count");

  const gpu::Graph graph(stream, [&] { sort({stream.get(), scratch.data(), scratch.size()}); });
  EXPECT_EQ(download(output, kCount), keys);
  graph.launch(stream);
  stream.wait();
  std::reverse(keys.begin(), keys.end());
  EXPECT_EQ(download(output, kCount), keys);
}

}  // namespace
}  // namespace unspool::test
