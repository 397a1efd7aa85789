#pragma once

// What the kernels for all lengths share: how items are compared and moved, and the lists of work.

#include "unspool/gpu/device/radix_key.cuh"
#include "unspool/gpu/device/radix_rank.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::segments {

inline constexpr int kThreads = kDigits;
inline constexpr int kWarps = kThreads / kWarpSize;
template <class Bits>
inline constexpr int kItems = sizeof(Bits) == 8 ? 8 : 16;
template <class Bits>
inline constexpr int kTile = kThreads* kItems<Bits>;
/// For medium segments where they are long on average. Fewer blocks then fit on a multiprocessor.
template <class Bits>
inline constexpr int kMoreItems = kItems<Bits> * 3 / 2;

template <class T>
__host__ __device__ __forceinline__ T divide_up(T count, T step) {
  return (count + step - 1) / step;
}

/// Carries values from one array to another. Beside each key travels a 32-bit tag: the value itself if that is one
/// aligned word, and otherwise its place, counted from some `first`.
struct ValueMover {
  const char* from;
  char* to;
  std::int64_t bytes;
  /// 1, 4 or 8: it divides the size and the addresses.
  int word_bytes;
  bool in_tag;

  __device__ __forceinline__ std::uint32_t tag(std::int64_t first, int place) const {
    return in_tag ? ptx::load_input(reinterpret_cast<const std::uint32_t*>(from) + first + place) : place;
  }

  __device__ __forceinline__ void deliver(std::uint32_t tag, std::int64_t first, std::int64_t target) const {
    if (in_tag) {
      reinterpret_cast<std::uint32_t*>(to)[target] = tag;
    } else if (word_bytes == 8) {
      copy<std::uint64_t>(first + tag, target);
    } else if (word_bytes == 4) {
      copy<std::uint32_t>(first + tag, target);
    } else {
      copy<char>(first + tag, target);
    }
  }

  template <class Word>
  __device__ __forceinline__ void copy(std::int64_t source, std::int64_t target) const {
#pragma unroll 1
    for (std::int64_t at = 0; at < bytes; at += sizeof(Word)) {
      *reinterpret_cast<Word*>(to + target * bytes + at) = *reinterpret_cast<const Word*>(from + source * bytes + at);
    }
  }
};

/// One trip of the items from one pair of arrays to another, sorted by some of the keys' bits.
template <class Bits>
struct Trip {
  const Bits* from;
  Bits* to;
  ValueMover values;
  RadixKey<Bits> order;
  /// The compared bits, and the lowest of them.
  Bits mask;
  int shift;

  __device__ __forceinline__ Bits compared(Bits key) const { return order.ordered(key) & mask; }
  __device__ __forceinline__ std::uint32_t digit(Bits key, int at) const {
    return static_cast<std::uint32_t>(compared(key) >> at) & kLastDigit;
  }
};

struct Span {
  std::int64_t begin;
  std::int64_t length;
};

struct Offsets {
  const void* array;
  bool wide;

  __device__ __forceinline__ std::int64_t operator[](std::int64_t i) const {
    if (wide) return static_cast<const std::int64_t*>(array)[i];
    return static_cast<const std::uint32_t*>(array)[i];
  }
};

/// Consecutive tiles of a long segment, which one block moves in each pass.
struct Chunk {
  Span segment;
  Span own;
  /// The segment's chunks are listed together, from this one.
  int first;
  int siblings;
  /// Used in the first chunk only.
  int arrivals;
};

struct ListSizes {
  unsigned long long medium;
  unsigned long long chunks;
  /// Set where the offsets fall or leave the array. The lists may then have overflowed, and count as empty.
  int broken;
};

/// The kernel for short segments sees every segment, and lists those that it leaves.
struct Lists {
  ListSizes* sizes;
  std::int64_t* medium;
  std::int64_t medium_capacity;
  Chunk* chunks;
  std::int64_t chunk_capacity;

  __device__ __forceinline__ std::int64_t medium_count() const {
    return sizes->broken != 0 ? 0 : static_cast<std::int64_t>(sizes->medium);
  }
  __device__ __forceinline__ int chunk_count() const {
    return sizes->broken != 0 ? 0 : static_cast<int>(sizes->chunks);
  }
};

}  // namespace unspool::gpu::segments

#pragma GCC visibility pop
