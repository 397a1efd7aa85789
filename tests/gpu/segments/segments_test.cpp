#include <functional>
#include <limits>
#include <numeric>

#include "gpu/kernel_fixture.h"
#include "gpu/segments/keys.h"
#include "unspool/gpu/segmented_sort.h"
#include "unspool/gpu/top_k.h"

namespace unspool::test {
namespace {

using gpu::Order;
using gpu::Top;
using Lengths = std::vector<std::size_t>;

struct SortCase {
  Lengths lengths;
  gpu::KeyType type = kU32;
  Data data = Data::kRandom;
  std::size_t value_bytes = 4;
  gpu::SortOptions options;
};

class Segments : public KernelTest {
 protected:
  char* place(const Image& image) { return upload(image.bytes) + Image::kGuard; }

  void expect_image(const char* array, const Image& expected, const char* what) {
    const std::vector<char> got = download(array - Image::kGuard, expected.bytes.size());
    if (got == expected.bytes) return;
    const auto byte = std::mismatch(got.begin(), got.end(), expected.bytes.begin()).first - got.begin();
    ADD_FAILURE() << what << " differ at byte " << byte - static_cast<std::ptrdiff_t>(Image::kGuard);
  }

  /// Runs a call in dirty scratch of exactly the size that it asks for.
  void run(const std::function<void(gpu::On)>& call) {
    const std::size_t bytes = gpu::scratch_bytes(call);
    std::vector<char> dirty(bytes + 2 * Image::kGuard, '\x5a');
    char* scratch = upload(dirty);
    scratch += -reinterpret_cast<std::uintptr_t>(scratch) % 256;
    call({queue.stream, scratch, bytes});
    dirty.resize(Image::kGuard);
    EXPECT_TRUE(download(scratch + bytes, dirty.size()) == dirty);
  }

  /// Three items before the first segment and two after the last belong to none.
  void check_sort(const SortCase& c) {
    SCOPED_TRACE(testing::Message() << c.lengths.size() << " segments, first " << c.lengths[0] << ", key bytes "
                                    << c.type.bytes << ", data " << static_cast<int>(c.data));
    Keys offsets{3};
    for (const std::size_t length : c.lengths) offsets.push_back(offsets.back() + length);
    const std::size_t count = offsets.back() + 2;
    const Keys keys = make_keys(count, c.type, c.data, random);
    const Keys values = make_keys(count, {8}, Data::kRandom, random);
    Image expected_keys(count, c.type.bytes);
    Image expected_values(count, c.value_bytes);
    const gpu::SortArrays arrays{c.type,
                                 place({keys, expected_keys.item_bytes}),
                                 place(expected_keys),
                                 {c.value_bytes, 1},
                                 place({values, c.value_bytes}),
                                 place(expected_values)};
    const auto segments = static_cast<std::int64_t>(c.lengths.size());
    const gpu::Segments bounds =
        random() % 2 == 0 ? gpu::Segments(upload(offsets), segments)
                          : gpu::Segments(upload(std::vector<int>(offsets.begin(), offsets.end())), segments);
    run([&](gpu::On on) { gpu::segmented_sort(arrays, static_cast<std::int64_t>(count), bounds, c.options, on); });

    for (std::size_t segment = 0; segment < c.lengths.size(); ++segment) {
      std::size_t to = offsets[segment];
      for (const std::size_t from : stable_order(keys, to, offsets[segment + 1], c.type, c.options)) {
        expected_keys.set(to, keys[from]);
        expected_values.set(to++, values[from]);
      }
    }
    expect_image(static_cast<char*>(arrays.sorted_keys), expected_keys, "keys");
    expect_image(static_cast<char*>(arrays.sorted_values), expected_values, "values");
  }

  void check_top(const gpu::TopKShape& shape, gpu::KeyType type = kF32, Data data = Data::kRandom) {
    SCOPED_TRACE(testing::Message() << shape.k << " of " << shape.rows << " x " << shape.columns << ", bytes "
                                    << type.bytes << ", data " << static_cast<int>(data));
    const std::size_t stride = std::max(shape.row_stride, shape.columns);
    const Keys values = make_keys((shape.rows - 1) * stride + shape.columns, type, data, random);
    const char* input = place({values, static_cast<std::size_t>(type.bytes)});
    for (const Top top : {Top::kLargest, Top::kSmallest}) {
      Image expected_values(shape.rows * shape.k, type.bytes);
      Image expected_indices(shape.rows * shape.k, 4);
      char* top_values = place(expected_values);
      char* top_indices = place(expected_indices);
      const gpu::TopKArrays arrays{type, input, top_values, reinterpret_cast<std::int32_t*>(top_indices)};
      run([&](gpu::On on) { gpu::top_k(arrays, shape, top, on); });
      for (std::int64_t row = 0; row < shape.rows; ++row) {
        const auto order = stable_order(values, row * stride, row * stride + shape.columns, type,
                                        {top == Top::kLargest ? Order::kDescending : Order::kAscending});
        for (std::int64_t i = 0; i < shape.k; ++i) {
          expected_values.set(row * shape.k + i, values[order[i]]);
          expected_indices.set(row * shape.k + i, order[i] - row * stride);
        }
      }
      expect_image(top_values, expected_values, "values");
      expect_image(top_indices, expected_indices, "indices");
    }
  }

  static std::string refusal(const std::function<void()>& call) {
    try {
      call();
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  std::mt19937_64 random{4};
};

TEST_F(Segments, SortAroundEveryBoundary) {
  Lengths lengths;
  for (const std::size_t edge : {1, 4, 32, 256, 512, 4096, 8192}) {
    lengths.insert(lengths.end(), {edge - 1, edge, edge + 1});
  }
  check_sort({lengths, kF32});
  check_sort({{2047, 2048, 2049, 256, 257}, {8}});
  for (const std::size_t length : {0, 1, 3, 255, 256, 2330, 4094, 4097}) check_sort({{length}});
}

TEST_F(Segments, SortAroundTheLargerTile) {
  check_sort({{4097, 6143, 6144, 6145, 300}, kF32});
  check_sort({{3071, 3072, 3073}, {8}, Data::kFew, 8});
  check_sort({{6144, 5000}, {1}});
}

TEST_F(Segments, SortWithEachNumberOfLanes) {
  for (const std::size_t typical : {0, 12, 30}) {
    Lengths lengths(150, typical);
    lengths.insert(lengths.begin() + 70, {63, 64, 65, 127, 128, 129});
    check_sort({lengths, kU32, Data::kFew});
  }
}

TEST_F(Segments, SortEveryTypeBothWays) {
  for (const gpu::KeyType type : kAllTypes) {
    const std::size_t longest = type.bytes == 8 ? 2100 : 4200;
    check_sort({{31, 300, longest}, type});
    check_sort({{70, 0, 300, kOnHarness ? 5 : longest}, type, Data::kExtremes, 4, {Order::kDescending}});
  }
}

TEST_F(Segments, SortEveryKindOfData) {
  for (const Data data : kAllData) check_sort({{33, 1023, 4300, 2}, kU32, data});
  check_sort({{33, 1023, 4300}, kF32, Data::kExtremes, 4, {Order::kDescending}});
}

TEST_F(Segments, SortCarriesValuesOfAnySize) {
  for (const std::size_t bytes : {0, 1, 3, 8, 12, 16}) check_sort({{40, 300, 8300}, {2}, Data::kFew, bytes});
}

TEST_F(Segments, SortByABitRange) {
  const std::pair<int, int> ranges[] = {{0, 0}, {32, 32}, {31, 32}, {3, 12}, {5, 26}};
  for (const auto& [begin, end] : ranges) {
    check_sort({{50, 300, 4200},
                kF32,
                Data::kRandom,
                4,
                {begin % 2 == 0 ? Order::kAscending : Order::kDescending, begin, end}});
  }
}

TEST_F(Segments, SortRandomMixes) {
  for (int round = 0; round < (kOnHarness ? 2 : 12); ++round) {
    Lengths lengths(kOnHarness ? 40 : 1 + random() % 400);
    for (std::size_t& length : lengths) length = random() % (1 << random() % (kOnHarness ? 13 : 15));
    check_sort({lengths, kAllTypes[(round + 5) % 12], kAllData[round % 7], random() % 3 * 4});
  }
}

TEST_F(Segments, SortMoreWorkThanBlocks) {
  check_sort({Lengths(kOnHarness ? 2500 : 120000, 2)});
  check_sort({Lengths(kOnHarness ? 80 : 3500, 257), {1}});
  check_sort({{kOnHarness ? 74 * 4096 : 384 * 4096 + 1, 5000}, {kOnHarness ? 1 : 4}});
}

TEST_F(Segments, BrokenOffsetsTouchNothingElse) {
  const Image image(make_keys(5000, kU32, Data::kRandom, random), 4);
  for (const std::vector<int>& offsets : {std::vector{0, 5000, 0, 5000, 0, 5000}, {-7, 9, 5001, 1 << 30, 3, 400}}) {
    auto* sorted = reinterpret_cast<int*>(place(image));
    const auto* keys = reinterpret_cast<int*>(place(image));
    const gpu::Segments segments(upload(offsets), 5);
    run([&](gpu::On on) { gpu::segmented_sort_keys(keys, sorted, 5000, segments, {}, on); });
    EXPECT_TRUE(download(sorted - 64, 64) == std::vector(64, 0x5a5a5a5a));
    EXPECT_TRUE(download(sorted + 5000, 64) == std::vector(64, 0x5a5a5a5a));
  }
}

TEST_F(Segments, TopAroundEveryBoundary) {
  for (const std::int64_t columns : {1, 3, 255, 257, 769, 4095, 4096, 4097, 8193}) {
    check_top({2, columns, std::min<std::int64_t>(columns, 50), columns + 3});
  }
  for (const std::int64_t k : {1, 8, 9, 256, 257, 1023, 1024, 1025}) check_top({1, 4100, k});
  check_top({3, 1024, 1024});
  check_top({2, 1100, 1100, 1111});
}

TEST_F(Segments, TopOfEveryType) {
  for (const gpu::KeyType type : kAllTypes) {
    check_top({2, 300, 70, 301}, type);
    check_top({1, 200, 150}, type, Data::kExtremes);
  }
}

TEST_F(Segments, TopOfEveryKindOfData) {
  for (const Data data : kAllData) {
    check_top({1, kOnHarness ? 13000 : 31538, 50}, kF32, data);
    check_top({1, 3153, 300}, kU32, data);
  }
  // Blocks that see several tiles, and more candidates than a tile.
  check_top({7, 13000, 20}, kU32, Data::kRising);
  check_top({1, kOnHarness ? 31538 : 151936, 1000}, kU32, Data::kRising);
  check_top({kOnHarness ? 200 : 9000, 5, 2});
}

TEST_F(Segments, TopByThreshold) {
  // Around the ends of a warp's loads, of a slice, and of the sizes that are sorted whole.
  for (const std::int64_t columns : {2050, 2051, 4096, 8191, 8193}) check_top({2, columns, 1025, columns + 1});
  check_top({1, 9000, 4097});
  check_top({kOnHarness ? 5 : 9000, 2049, 1}, {8});
  for (const Data data : kAllData) check_top({1, kOnHarness ? 8200 : 151936, 2048}, kF32, data);
  for (const gpu::KeyType type : kAllTypes) {
    check_top({1, kOnHarness ? 2100 : 31538, 1030}, type, type.bytes == 4 ? Data::kExtremes : Data::kRandom);
  }
  check_top({1, 8200, 70}, {8}, Data::kFew);
}

TEST_F(Segments, AGraphFollowsNewKeysAndOffsets) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> keys(5000);
  float* input = upload(keys);
  float* sorted = upload(keys);
  float* best = upload(keys);
  int* columns = upload(std::vector<int>(3));
  int* offsets = upload(std::vector<int>(3));
  const auto calls = [&](gpu::On on) {
    gpu::segmented_sort_keys(input, sorted, 5000, {offsets, 2}, {}, on);
    gpu::top_k(input, best, columns, {1, 5000, 3}, Top::kLargest, on);
  };
  const gpu::Stream stream;
  const std::size_t bytes = gpu::scratch_bytes(calls);
  const gpu::Buffer scratch = gpu::Buffer::on_device(bytes + 256);
  char* aligned = scratch.data() + -reinterpret_cast<std::uintptr_t>(scratch.data()) % 256;
  const gpu::Graph graph(stream, [&] { calls({stream.get(), aligned, bytes}); });
  for (const int split : {10, 2500}) {
    for (float& key : keys) key = std::normal_distribution<float>()(random);
    keys[7] = -kInfinity;
    keys[split] = keys[4999] = kInfinity;
    keys[2] = 100;
    const int bounds[] = {0, split, 5000};
    stream.copy(input, keys.data(), keys.size() * sizeof(float));
    stream.copy(offsets, bounds, sizeof(bounds));
    graph.launch(stream);
    stream.wait();
    std::sort(keys.begin(), keys.begin() + split);
    std::sort(keys.begin() + split, keys.end());
    EXPECT_TRUE(download(sorted, 5000) == keys);
    EXPECT_TRUE(download(columns, 3) == (std::vector{split, 4999, 2}));
  }
}

TEST_F(Segments, WrongArgumentsAreNamed) {
  int* a = upload(std::vector<int>(400));
  int* b = a + 100;
  int* c = a + 200;
  int* none = nullptr;
  const std::pair<const char*, std::function<void()>> cases[] = {
      {": count ",
       [&] {
         gpu::segmented_sort_keys(a, b, -1, {c, 1});
       }},
      {": segments ",
       [&] {
         gpu::segmented_sort_keys(a, b, 9, {c, -1});
       }},
      {": offsets is null",
       [&] {
         gpu::segmented_sort_keys(a, b, 9, {none, 1});
       }},
      {": sorted_keys overlaps",
       [&] {
         gpu::segmented_sort_keys(a, a + 8, 9, {c, 1});
       }},
      {"overlaps offsets",
       [&] {
         gpu::segmented_sort_keys(a, b, 9, {b, 1});
       }},
      {": values is null",
       [&] {
         gpu::segmented_sort_pairs(a, b, none, a + 300, 9, {c, 1});
       }},
      {": end_bit ",
       [&] {
         gpu::segmented_sort_keys(a, b, 9, {c, 1}, {Order::kAscending, 0, 33});
       }},
      {": scratch has 1 ",
       [&] {
         gpu::segmented_sort_keys(a, b, 9, {c, 1}, {}, {nullptr, a, 1});
       }},
      {": k must be at most the 9 columns, not 10",
       [&] {
         gpu::top_k(a, b, c, {1, 9, 10});
       }},
      {": rows ",
       [&] {
         gpu::top_k(a, b, c, {-1, 9, 1});
       }},
      {": columns ",
       [&] {
         gpu::top_k(a, b, c, {1, std::int64_t{1} << 31, 1});
       }},
      {": rows times",
       [&] {
         gpu::top_k(a, b, c, {std::int64_t{1} << 61, 9, 1});
       }},
      {": row_stride ",
       [&] {
         gpu::top_k(a, b, c, {2, 9, 1, 8});
       }},
      {": top_indices is null",
       [&] {
         gpu::top_k(a, b, none, {1, 9, 1});
       }},
      {": top_values overlaps",
       [&] {
         gpu::top_k(a, a + 8, c, {1, 9, 1});
       }},
      {"accepted",
       [&] {
         gpu::top_k(none, none, none, {5, 9, 0});
       }},
      {"accepted", [&] {
         gpu::segmented_sort_keys(none, none, 0, {none, 0});
       }}};
  for (const auto& [words, call] : cases) {
    const std::string message = refusal(call);
    EXPECT_NE(message.find(words), std::string::npos) << message;
  }
}

TEST_F(Segments, MoreThanTwoToThe32Items) {
  constexpr std::int64_t kCount = (std::int64_t{1} << 32) + 9000;
  if (kOnHarness || gpu::free_memory(gpu::open_device(0)) < 3 * kCount) GTEST_SKIP() << "needs 13 GB on a GPU";
  const gpu::Buffer input = gpu::Buffer::on_device(kCount);
  const gpu::Buffer output = gpu::Buffer::on_device(kCount);
  auto* keys = input.as<std::uint8_t>();
  auto* sorted = output.as<std::uint8_t>();
  const auto fill = [&](std::uint8_t* from, std::int64_t count, int byte) {
    ASSERT_EQ(cudaMemsetAsync(from, byte, count, queue.stream), cudaSuccess);
  };
  // One long segment of 7s that starts with two 9s and ends with three 5s; then a short one.
  constexpr std::int64_t kSplit = kCount - 3;
  fill(keys, kCount, 7);
  fill(keys, 2, 9);
  fill(keys + kSplit - 3, 3, 5);
  fill(keys + kCount - 1, 1, 1);
  fill(sorted, kCount, 0);
  gpu::segmented_sort_keys(keys, sorted, kCount, {upload(std::vector<std::int64_t>{0, kSplit, kCount}), 2}, {},
                           queue.stream);
  using Bytes = std::vector<std::uint8_t>;
  EXPECT_TRUE(download(sorted, 4) == (Bytes{5, 5, 5, 7}));
  EXPECT_TRUE(download(sorted + kSplit - 3, 6) == (Bytes{7, 9, 9, 1, 7, 7}));

  // Top-k looks at all the rest on the device: its smallest and largest are 7, in rows of the greatest length.
  constexpr std::int64_t kColumns = std::numeric_limits<std::int32_t>::max();
  int* columns = upload(std::vector<int>(2));
  for (const std::int64_t start : {std::int64_t{3}, kSplit - 2 - 2 * kColumns}) {
    for (const Top top : {Top::kLargest, Top::kSmallest}) {
      gpu::top_k(sorted + start, keys, columns, {2, kColumns, 1}, top, queue.stream);
      EXPECT_TRUE(download(keys, 2) == (Bytes{7, 7}));
    }
  }
  gpu::top_k(sorted + kSplit - 1 - 2 * kColumns, keys, columns, {2, kColumns, 1}, Top::kLargest, queue.stream);
  EXPECT_TRUE(download(columns, 2) == (std::vector<int>{0, kColumns - 1}));
  int* many = upload(std::vector<int>(2000));
  gpu::top_k(sorted + kSplit - 1 - kColumns, keys, many, {1, kColumns, 2000}, Top::kLargest, queue.stream);
  std::vector<int> wanted(2000);
  std::iota(wanted.begin(), wanted.end(), -1);
  wanted[0] = kColumns - 1;
  EXPECT_TRUE(download(many, 2000) == wanted);
}

}  // namespace
}  // namespace unspool::test
