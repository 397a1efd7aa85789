// Scans, reductions and selection against loops and the standard library.

#include "gpu/scan/scan_fixture.cuh"

namespace unspool::test {
namespace {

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
  const int count = (kOnHarness ? 257 : 1100) * Tiling<sizeof(Wide)>::kItems + 5;
  check_scans(draw<Wide>(count), {0, count}, false, Compose{}, Compose{});
}

TEST_F(Primitive, ScansInTwoPassesUpToTheirLimit) {
  // Around the smallest tiles, and around the totals that one lane takes.
  constexpr int kSmall = 5 * kThreads;
  for (const int count : {16 * kSmall, 16 * kSmall + 1, 17 * kSmall + 1}) {
    check_scans(draw<Tiny>(count), {0, count}, false, Compose{}, Compose{});
  }
  if (kOnHarness) return;
  constexpr int kLimit = gpu::scanning::KnownTotals<Tiny>::kMostTiles * Tiling<3>::kItems;
  for (const int count : {256 * kSmall, 256 * kSmall + 1, kLimit, kLimit + 1}) {
    check_scans(draw<Tiny>(count), {0, count}, false, Compose{}, Compose{});
  }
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
  for (const int count : sizes<4>()) check_runs<uint8_t, Tiny>(count, count % 2 == 0 ? 4 : 3000, Compose{}, Compose{});
  for (const int count : sizes<6>()) check_runs<int, uint32_t>(count, 20, gpu::Sum{}, Add{});
  for (const int count : sizes<8>()) check_runs<int, uint32_t>(count, 2, gpu::Sum{}, Add{});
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
  // No other test scans this type, so its kernel's settings are made here.
  auto* wide = place(vector<std::uint64_t>(23330, 1));
  const cudaError_t pending = cudaSetDevice(-1);
  ASSERT_NE(pending, cudaSuccess);
  gpu::inclusive_scan(items, items, 23330, {}, queue.stream);
  gpu::inclusive_scan(wide, wide, 23330, gpu::Max{}, queue.stream);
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
