#pragma once

// The kernel that moves the keys and values of the radix sort, launched for each digit.

#include <cstdint>
#include <type_traits>

#include "gpu/sort/digit_histogram.cuh"
#include "gpu/sort/digit_look_back.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::radix {

struct NoValue {};
/// Values of any size. They go from global memory to global memory, word by word.
struct AnyValue {};

template <class Bits>
struct PassParams {
  const Bits* keys;
  Bits* sorted_keys;
  const void* values;
  void* sorted_values;
  /// A value is this many words of this many bytes.
  int value_words;
  int word_bytes;
  /// This launch takes a portion of the `count` keys, from `first` on.
  std::int64_t first;
  std::int64_t count;
  RadixKey<Bits> key;
  int shift;
  std::uint32_t mask;
  /// Where each digit of this portion starts in the output. The last tile writes the same for the next portion.
  const Offset* starts;
  Offset* next_starts;
  /// Zero at first. Where one tile holds all keys, neither this nor `starts` is read.
  Offset* tiles_taken;
  DigitLookBack look_back;

  __device__ __forceinline__ std::uint32_t digit(Bits bits) const {
    return static_cast<std::uint32_t>(key.ordered(bits) >> shift) & mask;
  }
};

/// Numbers of 8 or 16 bits, several to a register. Each is set once, after zero.
template <int kCount, int kBits>
struct Packed {
  static constexpr int kInWord = 32 / kBits;
  std::uint32_t words[(kCount + kInWord - 1) / kInWord] = {};

  __device__ __forceinline__ void set(int i, std::uint32_t number) {
    words[i / kInWord] = ptx::pinned(words[i / kInWord] + (number << (i % kInWord * kBits)));
  }
  __device__ __forceinline__ std::uint32_t operator[](int i) const {
    return __byte_perm(words[i / kInWord], 0, kBits == 8 ? 0x4440 + i % 4 : 0x4410 + i % 2 * 0x22);
  }
};

template <class Shape, class Bits, class Value>
struct PassMemory {
  static constexpr int kTile = Shape::kThreads * Shape::kItems;
  /// An AnyValue is staged as its digit and its place in the input.
  using Staged = std::conditional_t<std::is_same_v<Value, AnyValue>, std::uint32_t, Value>;

  DigitRanker<Shape::kThreads / kWarpSize> ranker;
  /// The bytes from a place in the sorted tile to the place in the output, by digit.
  Offset key_moves[kDigits];
  Offset value_moves[std::is_same_v<Value, NoValue> ? 1 : kDigits];
  union {
    Bits keys[kTile];
    Staged values[kTile];
  };
  int tile;
};

/// Calls visit(item) for the items whose place, first + item * kStep, is below `size`.
template <class Shape, int kStep, class Visit>
__device__ __forceinline__ void for_each_item(int first, int size, Visit visit) {
  if (size == Shape::kThreads * Shape::kItems) {
#pragma unroll
    for (int item = 0; item < Shape::kItems; ++item) visit(item);
  } else {
#pragma unroll
    for (int item = 0; item < Shape::kItems; ++item) {
      if (item * kStep < size - first) visit(item);
    }
  }
}

template <class Shape, class T>
__device__ __forceinline__ void load_striped(const T* tile, int size, T (&items)[Shape::kItems]) {
  const int first = striped_place<Shape::kItems>(0);
  for_each_item<Shape, kWarpSize>(first, size, [&](int item) { items[item] = (tile + first)[item * kWarpSize]; });
}

template <class T>
__device__ __forceinline__ T* moved(T* place, Offset bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(place) + bytes);
}

template <class Word, class Memory, class Bits>
__device__ __forceinline__ void move_words(const PassParams<Bits>& p, const Memory& memory, std::int64_t first,
                                           int size) {
  const Word* from = static_cast<const Word*>(p.values) + first * p.value_words;
  auto* to = static_cast<Word*>(p.sorted_values);
  const auto words = static_cast<std::uint32_t>(p.value_words);
#pragma unroll 4
  for (std::uint32_t i = threadIdx.x; i < size * words; i += blockDim.x) {
    const std::uint32_t place = i / words;
    const std::uint32_t staged = memory.values[place];
    *moved(to + i, memory.value_moves[staged % kDigits]) =
        ptx::load_input(from + (staged / kDigits * words + i % words));
  }
}

/// One pass of the onesweep radix sort: moves keys and values to their places by one 8-bit digit, stably, in one read
/// and one write. A block takes the next tile from an atomic counter, with kItems keys for each thread. It publishes
/// its digit counts, and sorts the tile by digit in shared memory. Thread d then learns where the keys with digit d go,
/// by a decoupled look-back that spins on earlier tiles. The block writes the keys out in runs, and the values follow
/// through the same shared memory, with block barriers between the phases. Ranking limits the speed for keys alone, and
/// the scattered writes limit it for pairs.
template <class Shape, class Bits, class Value>
__global__ __launch_bounds__(Shape::kThreads, Shape::kBlocks) void digit_pass(PassParams<Bits> p) {
  using Memory = PassMemory<Shape, Bits, Value>;
  constexpr int kItems = Shape::kItems;
  constexpr int kThreads = Shape::kThreads;
  constexpr bool kAnyValue = std::is_same_v<Value, AnyValue>;
  constexpr bool kWordValue = std::is_integral_v<Value>;
  auto& memory = *reinterpret_cast<Memory*>(ptx::shared_memory());
  const int thread = thread_index();
  const bool alone = p.count <= Memory::kTile;

  // Leaves the kernel out of the build for cards that never run it.
  if (ptx::code_capability() < Shape::kCapability) return;
  ptx::release_successor();
  // This launch has the counter to itself, and it was cleared before the first of the overlapping kernels began.
  if (thread == 0) memory.tile = alone ? 0 : static_cast<int>(atomicAdd(p.tiles_taken, Offset{1}));
  memory.ranker.clear();
  __syncthreads();
  const int tile = memory.tile;
  const std::int64_t first = min(p.first + std::int64_t{tile} * Memory::kTile, p.count);
  const int size = static_cast<int>(min(p.count - first, std::int64_t{Memory::kTile}));
  ptx::await_predecessor();

  Bits keys[kItems] = {};
  load_striped<Shape>(p.keys + first, size, keys);
  const Offset start = thread < kDigits && !alone ? p.starts[thread] : 0;
  Packed<kItems, kDigitBits> digits;
  const auto count_digits = [&](bool whole) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const std::uint32_t digit = whole || striped_place<kItems>(item) < size ? p.digit(keys[item]) : kLastDigit;
      memory.ranker.count(digit);
      digits.set(item, digit);
    }
  };
  if (size == Memory::kTile) {
    count_digits(true);
  } else {
    count_digits(false);
  }
  const DigitRun run = memory.ranker.scan();
  if (thread < kDigits) p.look_back.publish(tile, DigitLookBack::kOwnCount, run.count);
  if constexpr (kWordValue) {
    constexpr int kInLine = 128 / sizeof(Value);
    static_assert(kItems <= kInLine);
    if (thread * kInLine < size) ptx::prefetch(static_cast<const Value*>(p.values) + first + thread * kInLine);
  }

  [[maybe_unused]] Packed<kItems, 16> ranks;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int rank = memory.ranker.rank(digits[item]);
    memory.keys[rank] = keys[item];
    if constexpr (kAnyValue || kWordValue) ranks.set(item, rank);
  }

  if (thread < kDigits) {
    const std::uint32_t before = p.look_back.template count_before<Shape::kWindow>(tile);
    p.look_back.publish(tile, DigitLookBack::kTotal, before + run.count);
    const Offset move = alone ? 0 : start + before - run.start;
    memory.key_moves[thread] = move * sizeof(Bits);
    if constexpr (kAnyValue || kWordValue) memory.value_moves[thread] = move * (p.value_words * p.word_bytes);
    if (tile == static_cast<int>(gridDim.x) - 1 && p.next_starts != nullptr) {
      p.next_starts[thread] = start + before + run.count;
    }
  }
  // The values load only now, or the look-back's loads would queue behind them.
  [[maybe_unused]] Value values[kItems] = {};
  if constexpr (kWordValue) load_striped<Shape>(static_cast<const Value*>(p.values) + first, size, values);
  __syncthreads();

  [[maybe_unused]] Packed<kItems, kDigitBits> sorted_digits;
  for_each_item<Shape, kThreads>(thread, size, [&](int item) {
    const Bits key = memory.keys[thread + item * kThreads];
    const std::uint32_t digit = p.digit(key);
    moved(p.sorted_keys + thread, memory.key_moves[digit])[item * kThreads] = key;
    if constexpr (kWordValue) sorted_digits.set(item, digit);
  });

  if constexpr (kAnyValue || kWordValue) {
    __syncthreads();
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if constexpr (kWordValue) {
        memory.values[ranks[item]] = values[item];
      } else {
        memory.values[ranks[item]] = striped_place<kItems>(item) * kDigits + digits[item];
      }
    }
    __syncthreads();
  }
  if constexpr (kWordValue) {
    auto* to = static_cast<Value*>(p.sorted_values);
    for_each_item<Shape, kThreads>(thread, size, [&](int item) {
      moved(to + thread, memory.value_moves[sorted_digits[item]])[item * kThreads] =
          memory.values[thread + item * kThreads];
    });
  } else if constexpr (kAnyValue) {
    if (p.word_bytes == 8) return move_words<std::uint64_t>(p, memory, first, size);
    if (p.word_bytes == 4) return move_words<std::uint32_t>(p, memory, first, size);
    if (p.word_bytes == 2) return move_words<std::uint16_t>(p, memory, first, size);
    move_words<std::uint8_t>(p, memory, first, size);
  }
}

}  // namespace unspool::gpu::radix

#pragma GCC visibility pop
