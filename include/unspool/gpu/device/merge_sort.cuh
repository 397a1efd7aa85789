#pragma once

// The kernels of the stable merge sort. sort_tiles runs once. Then each round, a launch of split_merges and one of
// merge_tiles, doubles the length of the sorted runs. Values never enter shared memory: a key carries its place in the
// tile, and its value is fetched from there last. Tiles are not padded, so the comparator sees only real keys.

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "unspool/gpu/warp/collectives.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::merge {

struct NoValue {};

template <class Key, class Value, class Less>
struct Params {
  const Key* keys;
  Key* sorted_keys;
  const Value* values;
  Value* sorted_values;
  std::int64_t count;
  std::int64_t tiles;
  /// The tiles in each sorted run of the input: a power of two.
  std::int64_t run_tiles;
  /// For each tile of the output, the keys of its merge's left run that go to earlier tiles.
  std::int64_t* splits;
  Less less;
};

/// The merge-path search: finds, by bisection, how many of the first `taken` keys of a stable merge come from the left
/// run.
template <class Index, class Key, class Less>
__device__ __forceinline__ Index merge_path(const Key* left, Index left_size, const Key* right, Index right_size,
                                            Index taken, Less& less) {
  Index low = max(Index{0}, taken - right_size);
  Index high = min(taken, left_size);
  while (low < high) {
    const Index middle = (low + high) >> 1;
    if (less(right[taken - 1 - middle], left[middle])) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// Many small keys take larger tiles, and sort_tiles then sorts two at once. That saves rounds through memory.
enum class Size : std::uint8_t { kPlain, kLarge, kTwiceLarge };

/// A block's tile, in shared memory.
template <class Key, class Value, Size kKind = Size::kPlain>
struct Tile {
  static_assert(sizeof(Key) <= 1024, "sort large keys by their indices");
  static constexpr bool kPairs = !std::is_same_v<Value, NoValue>;
  static constexpr int kThreads = kKind == Size::kTwiceLarge ? 512 : sizeof(Key) <= 128 ? 256 : kWarpSize;
  /// Odd, so that the threads' runs start in different banks.
  static constexpr int kItems = kKind != Size::kPlain ? 17
                                : sizeof(Key) <= 4    ? 15
                                                      : static_cast<int>(64 / sizeof(Key)) | 1;
  static constexpr int kSize = kThreads * kItems;

  /// A thread's consecutive keys, and the places that they had when the tile was loaded.
  struct Items {
    Key keys[kItems];
    int places[kItems];
  };

  /// A merge reads one key ahead, and the threads past the last key read on. Nothing that they read is compared.
  Key keys[kSize + kItems + 1];
  std::uint16_t places[kPairs ? kSize + kItems : 1];

  /// Loads `size` keys: key i from left[i] if i is below `left_size`, and otherwise from right[i].
  __device__ __forceinline__ void load(const Key* left, int left_size, const Key* right, int size) {
    const int own = thread_index();
    Key loaded[kItems];
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const Key* from = item * kThreads < left_size - own ? left + own : right + own;
      loaded[item] = item * kThreads < size - own ? from[item * kThreads] : Key{};
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) keys[item * kThreads + own] = loaded[item];
    __syncthreads();
  }

  /// This thread's share of the merge of keys[begin, middle) and keys[middle, end). Its places are those in the tile.
  template <class Less>
  __device__ __forceinline__ Items merge(int begin, int middle, int end, Less& less) const {
    const int taken = min(thread_index() * kItems, end) - begin;
    int left = begin + merge_path(keys + begin, middle - begin, keys + middle, end - middle, taken, less);
    int right = middle + taken - (left - begin);
    Key left_key = keys[left];
    Key right_key = keys[right];
    Items items;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const bool from_right = left >= middle || (right < end && less(right_key, left_key));
      const int place = from_right ? right++ : left++;
      items.keys[item] = from_right ? right_key : left_key;
      items.places[item] = place;
      const Key next = keys[place + 1];
      left_key = from_right ? left_key : next;
      right_key = from_right ? next : right_key;
    }
    return items;
  }

  __device__ __forceinline__ void replace(const Items& items) {
    __syncthreads();
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      keys[thread_index() * kItems + item] = items.keys[item];
      if constexpr (kPairs) places[thread_index() * kItems + item] = static_cast<std::uint16_t>(items.places[item]);
    }
    __syncthreads();
  }

  /// Writes the keys from `first` on, and their values, which `source` finds as it did the keys.
  template <class Params, class Source>
  __device__ __forceinline__ void store(const Params& p, std::int64_t first, int size, Source source) const {
    constexpr int kAtOnce = sizeof(Value) <= 8 ? kItems : 1;
    Key* own_keys = p.sorted_keys + first + thread_index();
#pragma unroll
    for (int item = 0; item < kItems; item += kAtOnce) {
      const int start = item * kThreads + thread_index();
      struct alignas(Value) Bytes {
        char bytes[sizeof(Value)];
      };
      [[maybe_unused]] Bytes values[kAtOnce];
      if constexpr (kPairs) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          values[i] = reinterpret_cast<const Bytes*>(p.values)[source(places[min(start + i * kThreads, size - 1)])];
        }
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int place = start + i * kThreads;
        if ((item + i) * kThreads >= size - thread_index()) continue;
        own_keys[(item + i) * kThreads] = keys[place];
        if constexpr (kPairs) reinterpret_cast<Bytes*>(p.sorted_values)[first + place] = values[i];
      }
    }
  }
};

/// Sorts each tile of the input on its own, which makes the first sorted runs. A block takes one tile. Each thread
/// sorts kItems consecutive keys in registers, by odd-even transposition. The block then merges runs of doubling length
/// in shared memory, where each thread finds its part of a merge by a merge-path search. Two block barriers follow each
/// merge, and blocks do not communicate. Global memory is read and written once, so most of the work is comparisons and
/// shared-memory traffic.
template <class Key, class Value, class Less, Size kKind>
__global__ __launch_bounds__(Tile<Key, Value, kKind>::kThreads) void sort_tiles(Params<Key, Value, Less> p) {
  using Own = Tile<Key, Value, kKind>;
  constexpr int kItems = Own::kItems;
  auto& tile = *reinterpret_cast<Own*>(ptx::shared_memory());
  const std::int64_t first = std::int64_t{blockIdx.x} * Own::kSize;
  const int size = static_cast<int>(min(p.count - first, std::int64_t{Own::kSize}));
  const auto source = [&](int place) { return first + place; };
  Less less = p.less;
  ptx::release_successor();
  ptx::await_predecessor();
  tile.load(p.keys + first, size, p.keys + first, size);

  const int own_first = thread_index() * kItems;
  typename Own::Items items;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    items.keys[item] = tile.keys[own_first + item];
    items.places[item] = own_first + item;
  }
  // Swapping only neighbours keeps equal keys in order.
#pragma unroll
  for (int round = 0; round < kItems; ++round) {
#pragma unroll
    for (int i = round % 2; i + 1 < kItems; i += 2) {
      if (own_first + i + 1 < size && less(items.keys[i + 1], items.keys[i])) {
        const Key key = items.keys[i];
        const int place = items.places[i];
        items.keys[i] = items.keys[i + 1];
        items.places[i] = items.places[i + 1];
        items.keys[i + 1] = key;
        items.places[i + 1] = place;
      }
    }
  }
  tile.replace(items);

  for (int threads = 1; threads * kItems < size; threads *= 2) {
    const int begin = min((thread_index() & -(2 * threads)) * kItems, size);
    items = tile.merge(begin, min(begin + threads * kItems, size), min(begin + 2 * threads * kItems, size), less);
    if constexpr (Own::kPairs) {
#pragma unroll
      for (int& place : items.places) place = tile.places[place];
    }
    tile.replace(items);
  }
  tile.store(p, first, size, source);
}

/// The two runs that a tile of the output draws on, and how many of their keys go to earlier tiles.
struct Runs {
  std::int64_t begin;
  std::int64_t middle;
  std::int64_t end;
  std::int64_t taken;
};

template <int kSize, class Key, class Value, class Less>
__device__ __forceinline__ Runs runs_of(const Params<Key, Value, Less>& p, std::int64_t tile) {
  const std::int64_t begin = (tile & -(2 * p.run_tiles)) * kSize;
  const std::int64_t run = p.run_tiles * kSize;
  return {begin, min(begin + run, p.count), min(begin + 2 * run, p.count), tile * kSize - begin};
}

inline constexpr int kSplitThreads = 64;

/// Divides one round's merges among the blocks of merge_tiles. A thread takes one tile of the output, and finds by a
/// merge-path search where in the two input runs that tile's keys start. Threads do not communicate; the kernel only
/// waits for the one before it. The search is a chain of dependent loads from global memory, so latency limits it.
template <class Key, class Value, class Less, Size kKind>
__global__ __launch_bounds__(kSplitThreads) void split_merges(Params<Key, Value, Less> p) {
  ptx::release_successor();
  ptx::await_predecessor();
  const std::int64_t tile = std::int64_t{blockIdx.x} * kSplitThreads + thread_index();
  if (tile >= p.tiles) return;
  const Runs runs = runs_of<Tile<Key, Value, kKind>::kSize>(p, tile);
  Less less = p.less;
  p.splits[tile] = merge_path(p.keys + runs.begin, runs.middle - runs.begin, p.keys + runs.middle,
                              runs.end - runs.middle, runs.taken, less);
}

/// Merges each pair of neighbouring sorted runs into one. A block makes one tile of the output: it loads the two ranges
/// of keys that split_merges found into shared memory, and each thread merges kItems consecutive outputs. Block
/// barriers separate the load, the merge and the store, and blocks do not communicate. A round reads and writes every
/// key and value once, so memory bandwidth limits it.
template <class Key, class Value, class Less, Size kKind>
__global__ __launch_bounds__(Tile<Key, Value, kKind>::kThreads) void merge_tiles(Params<Key, Value, Less> p) {
  using Own = Tile<Key, Value, kKind>;
  auto& tile = *reinterpret_cast<Own*>(ptx::shared_memory());
  const Runs runs = runs_of<Own::kSize>(p, blockIdx.x);
  const std::int64_t first = runs.begin + runs.taken;
  const int size = static_cast<int>(min(p.count - first, std::int64_t{Own::kSize}));
  Less less = p.less;
  ptx::release_successor();
  ptx::await_predecessor();

  const std::int64_t split = p.splits[blockIdx.x];
  const std::int64_t next_split = first + size == runs.end ? runs.middle - runs.begin : p.splits[blockIdx.x + 1];
  // Splits can be out of order only if the comparator is no strict weak order. Reads stay inside the runs even then.
  const int left_size = static_cast<int>(min(max(next_split - split, std::int64_t{0}), std::int64_t{size}));
  const std::int64_t left = runs.begin + split;
  const std::int64_t right = runs.middle + runs.taken - split - left_size;
  const auto source = [&](int place) { return (place < left_size ? left : right) + place; };
  tile.load(p.keys + left, left_size, p.keys + right, size);
  tile.replace(tile.merge(0, left_size, size, less));
  tile.store(p, first, size, source);
}

}  // namespace unspool::gpu::merge

#pragma GCC visibility pop
