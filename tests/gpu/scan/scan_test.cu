// Scans, reductions and selection against loops and the standard library.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gpu/kernel_fixture.h"
#include "unspool/gpu/block/collectives.cuh"
#include "unspool/gpu/scan.cuh"
#include "unspool/gpu/select.cuh"

namespace unspool::test {
namespace {

using gpu::scanning::Tiling;
using std::int64_t;
using std::uint32_t;
using std::uint8_t;
using std::vector;

/// x * scale + shift. It has no default constructor, and composing two does not commute.
template <class Word, int kWords>
struct Line {
  __host__ __device__ explicit Line(std::uint64_t bits) {
    for (int i = 0; i < kWords; ++i) words[i] = static_cast<Word>(i == 0 ? bits | 1 : bits >> (8 * i % 56));
  }

  /// The scale, then shifts.
  Word words[kWords];
};
using Tiny = Line<uint8_t, 3>;
using Wide = Line<uint32_t, 21>;

struct Compose {
  template <class Word, int kWords>
  __host__ __device__ Line<Word, kWords> operator()(Line<Word, kWords> first, const Line<Word, kWords>& then) const {
    for (int i = 0; i < kWords; ++i) {
      first.words[i] = static_cast<Word>(first.words[i] * then.words[0] + (i == 0 ? 0 : then.words[i]));
    }
    return first;
  }
};

struct Add {
  template <class T>
  T operator()(T left, T right) const {
    return static_cast<T>(left + right);
  }
};

template <class T>
testing::AssertionResult same_bits(const vector<T>& got, const vector<T>& wanted) {
  if (got.size() != wanted.size()) return testing::AssertionFailure() << got.size() << " items, not " << wanted.size();
  const auto* left = reinterpret_cast<const char*>(got.data());
  const auto* right = reinterpret_cast<const char*>(wanted.data());
  if (std::equal(left, left + got.size() * sizeof(T), right)) return testing::AssertionSuccess();
  const std::size_t byte = std::mismatch(left, left + got.size() * sizeof(T), right).first - left;
  return testing::AssertionFailure() << "item " << byte / sizeof(T) << " of " << got.size() << " differs";
}

/// Around a warp's share and a tile. A GPU adds a group of tiles, and more groups than a look-back sees at once.
template <int kBytes>
vector<int> sizes() {
  constexpr int kTile = Tiling<kBytes>::kItems;
  vector<int> all{0, 1, 3, Tiling<kBytes>::kWarpItems + 1, kTile - 1, kTile, kTile + 1, 2 * kTile + 7};
  if (!kOnHarness) all.insert(all.end(), {2330, 4864, 4865, 23330, 102499, 102500, 32 * kTile, 64 * kTile + 1});
  return all;
}

class Primitive : public KernelTest {
 protected:
  static constexpr int kGuardItems = 16;

  template <class T>
  vector<T> draw(std::size_t count, std::uint64_t mask = ~std::uint64_t{0}) {
    vector<T> values;
    values.reserve(count);
    while (values.size() < count) values.push_back(T(random() & mask));
    return values;
  }

  /// On the device between guard bands, at a random alignment.
  template <class T>
  T* place(const vector<T>& values) {
    const std::size_t before = (kGuardItems + random() % 4) * sizeof(T);
    vector<char> bytes(before + (values.size() + kGuardItems) * sizeof(T), kGuard);
    std::copy_n(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T), &bytes[before]);
    return reinterpret_cast<T*>(upload(bytes) + before);
  }

  template <class T>
  T* room(std::size_t count) {
    return place(vector<T>(count, T(0x5b5b5b5b)));
  }

  template <class T>
  vector<T> fetch(const T* array, std::size_t count) {
    constexpr std::size_t kBand = kGuardItems * sizeof(T);
    const auto bytes = download(reinterpret_cast<const char*>(array) - kBand, count * sizeof(T) + 2 * kBand);
    EXPECT_EQ(
        std::count(bytes.begin(), bytes.begin() + kBand, kGuard) + std::count(bytes.end() - kBand, bytes.end(), kGuard),
        static_cast<int>(2 * kBand));
    const auto* first = reinterpret_cast<const T*>(&bytes[kBand]);
    return {first, first + count};
  }

  /// Lengths below `limit`, a third of them 0, and one end exactly at `border`.
  vector<int64_t> draw_offsets(int count, int limit, int border) {
    vector<int64_t> offsets{0};
    do {
      const int64_t start = offsets.back();
      const int64_t end = start + (random() % 3 == 0 ? 0 : static_cast<int64_t>(random() % limit));
      offsets.push_back(std::min<int64_t>(end, start < border ? std::min(border, count) : count));
    } while (offsets.back() < count || random() % 2 == 0);
    return offsets;
  }

  /// Scans and reduces by the segments, or where `segmented` is false by the calls for a whole array.
  template <class T, class Combine, class OnHost>
  void check_scans(const vector<T>& items, const vector<int64_t>& offsets, bool segmented, Combine combine,
                   OnHost on_host) {
    const auto count = static_cast<int64_t>(items.size());
    SCOPED_TRACE(std::to_string(count) + " items in " + std::to_string(offsets.size() - 1) + " segments");
    const T initial = draw<T>(1, 15)[0];
    vector<T> inclusive = items;
    vector<T> exclusive = items;
    vector<T> totals;
    for (std::size_t i = 0; i + 1 < offsets.size(); ++i) {
      const T* begin = items.data() + offsets[i];
      const T* end = items.data() + offsets[i + 1];
      std::partial_sum(begin, end, inclusive.data() + offsets[i], on_host);
      std::exclusive_scan(begin, end, exclusive.data() + offsets[i], initial, on_host);
      totals.push_back(begin == end ? initial : on_host(initial, inclusive[offsets[i + 1] - 1]));
    }
    T* in = place(items);
    T* out = room<T>(count);
    T* reduced = room<T>(totals.size());
    if (segmented) {
      const gpu::Segments segments{upload(offsets), static_cast<int64_t>(totals.size())};
      const gpu::Segments narrow{upload(vector<int>(offsets.begin(), offsets.end())), segments.count};
      gpu::segmented_reduce(in, reduced, count, segments, initial, combine, queue.stream);
      gpu::segmented_inclusive_scan(in, out, count, narrow, combine, queue.stream);
      gpu::segmented_exclusive_scan(in, in, count, segments, initial, combine, queue.stream);
    } else {
      gpu::reduce(in, reduced, count, initial, combine, queue.stream);
      gpu::inclusive_scan(in, out, count, combine, queue.stream);
      gpu::exclusive_scan(in, in, count, initial, combine, queue.stream);
    }
    EXPECT_TRUE(same_bits(fetch(reduced, totals.size()), totals));
    EXPECT_TRUE(same_bits(fetch(out, count), inclusive));
    EXPECT_TRUE(same_bits(fetch(in, count), exclusive));
  }

  template <class T, class Combine, class OnHost>
  void check_both_kinds(const vector<T>& items, Combine combine, OnHost on_host) {
    const int count = static_cast<int>(items.size());
    check_scans(items, {0, count}, false, combine, on_host);
    check_scans(items, draw_offsets(count, 300, 0), true, combine, on_host);
  }

  template <class Key, class Value, class Combine, class OnHost>
  void check_runs(int count, int limit, Combine combine, OnHost on_host) {
    SCOPED_TRACE(std::to_string(count) + " items in runs of up to " + std::to_string(limit));
    const vector<Value> values = draw<Value>(count);
    vector<Key> keys;
    vector<Key> run_keys;
    vector<int64_t> lengths;
    vector<Value> totals;
    for (int start = 0; start < count; start = static_cast<int>(keys.size())) {
      run_keys.push_back(static_cast<Key>(run_keys.size() % 3));
      lengths.push_back(std::min<int64_t>(count - start, 1 + static_cast<int64_t>(random() % limit)));
      keys.insert(keys.end(), lengths.back(), run_keys.back());
      totals.push_back(std::accumulate(values.data() + start + 1, values.data() + keys.size(), values[start], on_host));
    }
    const std::size_t runs = run_keys.size();
    const Key* in = place(keys);
    const std::array<Key*, 2> out_keys{room<Key>(runs), room<Key>(runs)};
    auto* out_lengths = room<int64_t>(runs);
    auto* out_totals = room<Value>(runs);
    auto* counts = room<int64_t>(2);
    gpu::run_length_encode(in, out_keys[0], out_lengths, counts, count, queue.stream);
    gpu::reduce_by_key(in, place(values), out_keys[1], out_totals, counts + 1, count, combine, queue.stream);
    EXPECT_TRUE(same_bits(fetch(counts, 2), vector<int64_t>(2, static_cast<int64_t>(runs))));
    for (const Key* out : out_keys) EXPECT_TRUE(same_bits(fetch(out, runs), run_keys));
    EXPECT_TRUE(same_bits(fetch(out_lengths, runs), lengths));
    EXPECT_TRUE(same_bits(fetch(out_totals, runs), totals));
  }

  template <class T>
  void check_flagged(int count, int percent, bool in_place) {
    const vector<T> items = draw<T>(count);
    vector<uint8_t> flags(count);
    vector<T> kept;
    for (int i = 0; i < count; ++i) {
      if (static_cast<int>(random() % 100) >= percent) continue;
      flags[i] = static_cast<uint8_t>(1 + i % 255);
      kept.push_back(items[i]);
    }
    T* in = place(items);
    T* out = in_place ? in : room<T>(kept.size());
    auto* out_count = room<int64_t>(1);
    gpu::select_flagged(in, place(flags), out, out_count, count, queue.stream);
    EXPECT_EQ(fetch(out_count, 1)[0], static_cast<int64_t>(kept.size()));
    if (in_place) kept.insert(kept.end(), items.begin() + kept.size(), items.end());
    EXPECT_TRUE(same_bits(fetch(out, kept.size()), kept));
  }

  std::mt19937_64 random{1};

 private:
  static constexpr char kGuard = 0x6d;
};

constexpr int kWarps = 3;
constexpr int kThreads = kWarps * gpu::kWarpSize;

struct CollectiveParams {
  const Tiny* items;
  Tiny initial;
  Tiny* out;
};

__global__ void collectives_kernel(const CollectiveParams p) {
  auto* scratch = reinterpret_cast<Tiny(*)[kWarps]>(gpu::ptx::shared_memory());
  const Tiny own = p.items[gpu::thread_index()];
  const auto scanned = gpu::block_scan(own, Compose{}, scratch[0]);
  const auto before = gpu::block_exclusive_scan(own, p.initial, Compose{}, scratch[1]);
  Tiny* out = p.out + 9 * gpu::thread_index();
  out[0] = gpu::warp_reduce<8>(own, Compose{});
  out[1] = gpu::warp_reduce(own, Compose{});
  out[2] = gpu::warp_inclusive_scan(own, Compose{});
  out[3] = gpu::warp_exclusive_scan(own, p.initial, Compose{});
  out[4] = gpu::block_reduce(own, Compose{}, scratch[2]);
  out[5] = scanned.inclusive;
  out[6] = scanned.total;
  out[7] = before.exclusive;
  out[8] = before.total;
}

TEST_F(Primitive, WarpsAndBlocksKeepTheOrderOfOperands) {
  const vector<Tiny> items = draw<Tiny>(kThreads);
  const Tiny initial(random());
  const auto after = [&](Tiny start, int begin, int end) {
    return std::accumulate(items.begin() + begin, items.begin() + end, start, Compose{});
  };
  const auto fold = [&](int begin, int end) { return after(items[begin], begin + 1, end); };
  vector<Tiny> wanted;
  for (int i = 0; i < kThreads; ++i) {
    const int warp = i / 32 * 32;
    wanted.insert(wanted.end(), {fold(i / 8 * 8, i / 8 * 8 + 8), fold(warp, warp + 32), fold(warp, i + 1),
                                 after(initial, warp, i), fold(0, kThreads), fold(0, i + 1), fold(0, kThreads),
                                 after(initial, 0, i), after(initial, 0, kThreads)});
  }
  Tiny* out = room<Tiny>(wanted.size());
  gpu::launch("collectives", collectives_kernel, {1, kThreads, 3 * kWarps * sizeof(Tiny)}, queue,
              CollectiveParams{place(items), initial, out});
  EXPECT_TRUE(same_bits(fetch(out, wanted.size()), wanted));
}

constexpr int kGroups = 40;

struct LookBackParams {
  gpu::scanning::Board<float> board;
  const float* totals;
  int finished_groups;
  float* out;
};

/// Looks back from the first tile after kGroups groups, of which only the first few know their running total.
__global__ void look_back_kernel(const LookBackParams p) {
  using gpu::scanning::Posted;
  float running = 0;
  for (int group = 0; group < kGroups && gpu::thread_index() == 0; ++group) {
    running += p.totals[group];
    const bool finished = group < p.finished_groups;
    p.board.groups[group].post(finished ? Posted::kRunningTotal : Posted::kOwnTotal,
                               finished ? running : p.totals[group]);
  }
  __syncthreads();
  *p.out = gpu::scanning::look_back(p.board, kGroups * gpu::scanning::kTilesInGroup, 0.0F, gpu::Sum{});
}

TEST_F(Primitive, LookBackHasTheSameBitsHoweverFarEarlierTilesAre) {
  const vector<float> totals = draw<float>(kGroups);
  auto* groups = zeros(kGroups * sizeof(gpu::scanning::Notice<float>)).as<gpu::scanning::Notice<float>>();
  for (int finished = kGroups - 31; finished <= kGroups; ++finished) {
    auto* out = room<float>(1);
    gpu::launch("look_back", look_back_kernel, {1, gpu::kWarpSize, 0}, queue,
                LookBackParams{{nullptr, nullptr, groups}, upload(totals), finished, out});
    EXPECT_EQ(fetch(out, 1)[0], std::accumulate(totals.begin(), totals.end(), 0.0F)) << finished;
  }
}

TEST_F(Primitive, ScansAroundEveryBorder) {
  for (const int count : sizes<4>()) check_scans(draw<uint32_t>(count), {0, count}, false, gpu::Sum{}, Add{});
  for (const int count : sizes<3>()) check_scans(draw<Tiny>(count), {0, count}, false, Compose{}, Compose{});
}

TEST_F(Primitive, ScansSegmentsOfAnyMixOfLengths) {
  for (const int count : sizes<4>()) {
    for (const int limit : {3, 40000}) {
      check_scans(draw<Tiny>(count), draw_offsets(count, limit, Tiling<4>::kItems), true, Compose{}, Compose{});
    }
  }
}

TEST_F(Primitive, ScansLargeItemsAcrossGroupsOfTiles) {
  const int count = (kOnHarness ? 33 : 1100) * Tiling<sizeof(Wide)>::kItems + 5;
  check_scans(draw<Wide>(count), {0, count}, false, Compose{}, Compose{});
}

TEST_F(Primitive, ScansWithThePrecompiledOperators) {
  const auto least = [](auto left, auto right) { return std::min(left, right); };
  const auto most = [](double left, double right) { return std::fmax(left, right); };
  check_both_kinds(draw<uint8_t>(50000), gpu::Sum{}, Add{});
  check_both_kinds(draw<int64_t>(7000), gpu::Min{}, least);
  vector<double> numbers = draw<double>(7000);
  for (std::size_t i = 1; i < numbers.size(); i += 5) numbers[i] = std::numeric_limits<double>::quiet_NaN();
  check_scans(numbers, {0, 7000}, false, gpu::Max{}, most);
}

TEST_F(Primitive, FloatScansAreCloseAndHaveTheSameBitsTwice) {
  for (const int count : {250000, kOnHarness ? 3 : 20000000}) {
    vector<float> items = draw<float>(count, 0xffffff);
    const float* in = place(items);
    const std::array<float*, 2> outs{room<float>(count), room<float>(count)};
    for (float* out : outs) gpu::inclusive_scan(in, out, count, {}, queue.stream);
    const vector<float> sums = fetch(outs[0], count);
    EXPECT_TRUE(same_bits(fetch(outs[1], count), sums));
    double exact = 0;
    int wrong = 0;
    for (int i = 0; i < count; ++i) {
      exact += items[i];
      wrong += std::abs(sums[i] - exact) <= 2e-6 * exact ? 0 : 1;
    }
    EXPECT_EQ(wrong, 0);
  }
}

TEST_F(Primitive, SelectsByFlags) {
  for (const int count : sizes<5>()) check_flagged<float>(count, 50, count % 2 == 0);
  for (const int percent : {0, 1, 100}) check_flagged<Tiny>(kOnHarness ? 12000 : 3000000, percent, true);
}

struct Below {
  __host__ __device__ bool operator()(uint32_t item) const { return item < limit; }
  uint32_t limit;
};

TEST_F(Primitive, SelectsByAPredicate) {
  const vector<uint32_t> items = draw<uint32_t>(23330);
  const Below keep{1U << 30};
  vector<uint32_t> kept;
  std::copy_if(items.begin(), items.end(), std::back_inserter(kept), keep);
  auto* out = room<uint32_t>(kept.size());
  auto* out_count = room<int64_t>(1);
  gpu::select_if(place(items), out, out_count, 23330, keep, queue.stream);
  EXPECT_EQ(fetch(out_count, 1)[0], static_cast<int64_t>(kept.size()));
  EXPECT_TRUE(same_bits(fetch(out, kept.size()), kept));
}

TEST_F(Primitive, EncodesAndReducesRuns) {
  for (const int count : sizes<6>()) check_runs<uint8_t, Tiny>(count, count % 2 == 0 ? 4 : 3000, Compose{}, Compose{});
  for (const int count : sizes<6>()) check_runs<int, uint32_t>(count, 20, gpu::Sum{}, Add{});
  for (const int limit : {1, 1 << 30}) check_runs<int64_t, std::uint64_t>(20000, limit, gpu::Sum{}, Add{});
}

TEST_F(Primitive, ReplaysFromAGraphWithAnyScratch) {
  constexpr int kCount = 23330;
  const uint32_t* in = place(vector<uint32_t>(kCount, 1));
  auto* out = room<uint32_t>(kCount);
  auto* runs = room<int64_t>(2);
  auto* key = room<uint32_t>(1);
  const auto calls = [&](gpu::On on) {
    gpu::inclusive_scan(in, out, kCount, {}, on);
    gpu::run_length_encode(in, key, runs, runs + 1, kCount, on);
  };
  const std::size_t bytes = gpu::scratch_bytes(calls);
  char* scratch = upload(vector<char>(bytes, 1));
  vector<uint32_t> wanted(kCount);
  std::iota(wanted.begin(), wanted.end(), 1);
  const gpu::Stream stream;
  for (const gpu::On& on : {gpu::On(stream.get(), scratch, bytes), gpu::On(stream.get())}) {
    const gpu::Graph graph(stream, [&] { calls(on); });
    for (int replay = 0; replay < 2; ++replay) {
      stream.clear(out, kCount * sizeof(uint32_t));
      stream.clear(runs, 2 * sizeof(int64_t));
      graph.launch(stream);
      stream.wait();
      EXPECT_TRUE(same_bits(fetch(out, kCount), wanted));
      EXPECT_TRUE(same_bits(fetch(runs, 2), {kCount, 1}));
    }
  }
}

TEST_F(Primitive, NamesAWrongArgumentAndLaunchesNothing) {
  constexpr int kCount = 30000;
  const vector<int> items = draw<int>(kCount + 1);
  int* in = place(items);
  int* out = place(items);
  int* none = nullptr;
  auto* length = room<int64_t>(2);
  const auto refusal = [](const std::function<void()>& call) -> std::string {
    try {
      call();
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  };
  const std::pair<std::function<void()>, std::string> cases[] = {
      {[&] { gpu::inclusive_scan(in, out, -1); }, "inclusive_scan: count must be 0 or more, not -1"},
      {[&] { gpu::inclusive_scan(in, out, int64_t{1} << 62); }, "inclusive_scan: count must be at most"},
      {[&] { gpu::exclusive_scan(none, out, 3); }, "exclusive_scan: items is null"},
      {[&] { gpu::exclusive_scan(in, in + 1, 3); }, "exclusive_scan: out overlaps items"},
      {[&] { gpu::reduce(in, none, 0); }, "reduce: out is null"},
      {[&] {
         gpu::reduce(in, out, kCount, 0, {}, {queue.stream, length, 8});
       },
       "reduce: scratch has 8 bytes"},
      {[&] {
         gpu::segmented_reduce(in, out, 3, {static_cast<int64_t*>(nullptr), 1});
       },
       "segmented_reduce: segments.offsets is null"},
      {[&] {
         gpu::segmented_reduce(in, out, 3, {length, 0});
       },
       "segmented_reduce: segments.count is 0"},
      {[&] { gpu::select_flagged(in, nullptr, out, length, 3); }, "select_flagged: flags is null"},
      {[&] { gpu::run_length_encode(in, in, length, length + 1, 3); }, "run_length_encode: run_keys overlaps keys"},
      {[&] { gpu::reduce_by_key(in, in, out, out + 3, nullptr, 3); }, "reduce_by_key: run_count is null"},
  };
  for (const auto& [call, start] : cases) EXPECT_EQ(refusal(call).substr(0, start.size()), start);
  EXPECT_TRUE(same_bits(fetch(out, items.size()), items));
}

TEST_F(Primitive, LeavesTheCallersPendingErrorAlone) {
  if (kOnHarness) GTEST_SKIP() << "needs a GPU: the harness keeps no last error";
  int* items = place(vector<int>(23330, 1));
  const cudaError_t pending = cudaSetDevice(-1);
  ASSERT_NE(pending, cudaSuccess);
  gpu::inclusive_scan(items, items, 23330, {}, queue.stream);
  EXPECT_EQ(cudaGetLastError(), pending);
  EXPECT_EQ(fetch(items, 23330).back(), 23330);
}

struct CountingParams {
  const uint8_t* sums;
  int64_t count;
  int64_t period;
  int* wrong;
};

/// Checks the inclusive sums of ones, which start again after each period.
__global__ void check_counting(const CountingParams p) {
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < p.count; i += int64_t{gridDim.x} * blockDim.x) {
    if (p.sums[i] != static_cast<uint8_t>(i % p.period + 1)) *p.wrong = 1;
  }
}

TEST_F(Primitive, CountsBeyond32Bits) {
  constexpr int64_t kMost = int64_t{1} << 32;
  if (kOnHarness || gpu::free_memory(gpu::open_device(0)) < 2 * kMost + (1 << 28))
    GTEST_SKIP() << "needs a GPU with 9 GB";
  const auto memory = gpu::Buffer::on_device(2 * kMost);
  auto* ones = memory.as<uint8_t>();
  uint8_t* out = ones + kMost;
  gpu::check(cudaMemsetAsync(ones, 1, kMost, queue.stream), "fill memory");
  for (const int64_t count : {kMost / 2 - 1, kMost - 42, kMost}) {
    int* wrong = zeros(sizeof(int)).as<int>();
    auto* bytes = room<uint8_t>(2);
    auto* counts = room<int64_t>(4);
    const auto check = [&](int64_t period) {
      gpu::launch("check", check_counting, {4096, 256, 0}, queue, CountingParams{out, count, period, wrong});
    };
    gpu::select_flagged(ones, ones, out, counts, count, queue.stream);
    gpu::run_length_encode(out, bytes, counts + 1, counts + 2, count, queue.stream);
    gpu::reduce(ones, bytes + 1, count, 7, {}, queue.stream);
    gpu::inclusive_scan(ones, out, count, {}, queue.stream);
    check(count);
    const int64_t period = count - 1001;
    gpu::segmented_inclusive_scan(ones, out, count, {upload(vector<int64_t>{0, period, count}), 2}, {}, queue.stream);
    check(period);
    gpu::select_flagged(ones, out, ones, counts + 3, count, queue.stream);
    EXPECT_EQ(download(wrong, 1)[0], 0) << count;
    EXPECT_TRUE(same_bits(fetch(bytes, 2), {1, static_cast<uint8_t>(count + 7)})) << count;
    EXPECT_TRUE(same_bits(fetch(counts, 4), {count, count, 1, count - period / 256 - 1001 / 256})) << count;
  }
}

}  // namespace
}  // namespace unspool::test
