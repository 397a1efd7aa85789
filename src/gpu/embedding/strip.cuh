#pragma once

// A thread works on a strip of a row: four neighbouring columns where the width and the alignment allow, and otherwise
// one. Threads never communicate, so a warp may span several rows, and any width fills the warps.

#include <type_traits>

#include "unspool/gpu/ptx/evict_first.cuh"
#include "unspool/gpu/ptx/ptx.cuh"

namespace unspool::gpu::embedding {

inline constexpr int kThreads = 128;

__device__ __forceinline__ std::int64_t global_thread() { return std::int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <int kColumns>
struct Strip {
  __device__ __forceinline__ void add(const Strip& other, float scale) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) at[i] = fmaf(other.at[i], scale, at[i]);
  }

  float at[kColumns];
};

/// A strip as it lies in memory. It is widened only when used, so that several loads can be in flight.
template <class T, int kColumns>
struct Stored {
  static constexpr bool kWide = std::is_same_v<T, float>;
  using Word = std::conditional_t<kColumns == 4, std::conditional_t<kWide, float4, uint2>,
                                  std::conditional_t<kWide, float, std::uint16_t>>;

  __device__ __forceinline__ static Stored of(const T* from) {
    return {ptx::load_input(reinterpret_cast<const Word*>(from))};
  }

  __device__ __forceinline__ static Stored once(const T* from) {
    return {ptx::load_once(reinterpret_cast<const Word*>(from))};
  }

  __device__ __forceinline__ Strip<kColumns> widened() const {
    if constexpr (kWide && kColumns == 4) {
      return {{word.x, word.y, word.z, word.w}};
    } else if constexpr (kWide) {
      return {{word}};
    } else if constexpr (kColumns == 4) {
      const float2 low = ptx::unpack<T>(word.x);
      const float2 high = ptx::unpack<T>(word.y);
      return {{low.x, low.y, high.x, high.y}};
    } else {
      return {{ptx::unpack<T>(word).x}};
    }
  }

  Word word;
};

template <class T, int kColumns>
__device__ __forceinline__ void store_strip(T* to, const Strip<kColumns>& strip) {
  using Word = typename Stored<T, kColumns>::Word;
  auto* word = reinterpret_cast<Word*>(to);
  if constexpr (std::is_same_v<Word, float4>) {
    ptx::store_once(word, float4{strip.at[0], strip.at[1], strip.at[2], strip.at[3]});
  } else if constexpr (std::is_same_v<Word, float>) {
    ptx::store_once(word, strip.at[0]);
  } else if constexpr (kColumns == 4) {
    ptx::store_once(word, uint2{ptx::pack<T>(strip.at[0], strip.at[1]), ptx::pack<T>(strip.at[2], strip.at[3])});
  } else {
    ptx::store_once(word, static_cast<Word>(ptx::pack<T>(strip.at[0], 0)));
  }
}

}  // namespace unspool::gpu::embedding
