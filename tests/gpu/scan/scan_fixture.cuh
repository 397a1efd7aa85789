#pragma once

// Item types, operators, and checks of each call against the standard library.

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

/// Around a warp's share and a tile. A GPU adds groups of tiles, and more tiles than a scan takes in two passes.
template <int kBytes>
vector<int> sizes() {
  constexpr int kTile = Tiling<kBytes>::kItems;
  vector<int> all{0, 1, 3, Tiling<kBytes>::kWarpItems + 1, kTile - 1, kTile, kTile + 1, 2 * kTile + 7};
  if (!kOnHarness)
    all.insert(all.end(), {2330, 4864, 4865, 23330, 102499, 102500, 32 * kTile, 64 * kTile + 1, 257 * kTile + 1});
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

}  // namespace unspool::test
