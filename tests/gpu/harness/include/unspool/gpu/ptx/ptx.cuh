#pragma once

// Host versions of include/unspool/gpu/ptx, which has their contracts.

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "base/dtype.h"
#include "gpu/harness/card.h"
#include "unspool/gpu/gemm/four.cuh"
#include "unspool/gpu/half.h"

namespace unspool::gpu::ptx {

inline char* shared_memory() { return harness::shared_memory(); }

using SharedAddress = std::uint32_t;
/// Not 0, so that an offset cannot pass for an address.
inline SharedAddress shared_base() { return 1024; }
inline char* resolve(SharedAddress address) { return shared_memory() + (address - shared_base()); }

inline SharedAddress pinned(SharedAddress address) { return address; }

template <class T>
const T* pinned(const T* address) {
  return address;
}

inline void release_successor() {}
inline void await_predecessor() { harness::note_predecessor_awaited(); }

template <class T>
T load_coherent(const T* from) {
  return *from;
}

template <class T>
T load_input(const T* from) {
  return *from;
}

inline bool count_arrival(int* arrivals, int expected) {
  *arrivals = *arrivals + 1 == expected ? 0 : *arrivals + 1;
  return *arrivals == 0;
}

inline uint4 load_constant(const uint4* from) { return *from; }
inline void prefetch(const void* from) { static_cast<void>(*static_cast<const volatile char*>(from)); }
inline int code_capability() { return harness::card.code_capability.value_or(harness::card.capability); }

template <class T>
T load_signal(const T* from) {
  return *from;
}

template <class T>
void store_signal(T* to, T value) {
  *to = value;
}

void sync_warp();
std::uint32_t shuffle(std::uint32_t word, int source);
std::uint32_t ballot(bool vote);
std::uint32_t warp_max(std::uint32_t word);
std::uint32_t match_byte(std::uint32_t word);
std::uint32_t shuffle_xor(std::uint32_t word, int mask);
std::uint32_t shuffle_up(std::uint32_t word, int distance);

template <class T>
std::uint32_t pack(float low, float high) {
  const auto round = std::is_same_v<T, F16> ? float_to_f16 : float_to_bf16;
  return round(low) | std::uint32_t{round(high)} << 16;
}

template <class T>
float2 unpack(std::uint32_t pair) {
  const auto widen = std::is_same_v<T, F16> ? f16_to_float : bf16_to_float;
  return {widen(pair & 0xffff), widen(pair >> 16)};
}

/// Exact for the kernels' operands, whose sum fits a float.
template <class T>
std::uint32_t multiply_add_pairs(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  const float2 x = unpack<T>(a);
  const float2 y = unpack<T>(b);
  const float2 z = unpack<T>(c);
  return pack<T>(x.x * y.x + z.x, x.y * y.y + z.y);
}

inline std::uint32_t mask_or(std::uint32_t bits, std::uint32_t mask, std::uint32_t others) {
  return (bits & mask) | others;
}
inline std::uint32_t repeat_half(std::uint32_t pair, int which) { return (pair >> 16 * which & 0xffff) * 0x10001; }

inline int dot_bytes(std::uint32_t a, std::uint32_t b, int sum) {
  unsigned wrapping = sum;
  for (int at = 0; at < 32; at += 8) wrapping += static_cast<std::int8_t>(a >> at) * static_cast<std::int8_t>(b >> at);
  return static_cast<int>(wrapping);
}

inline void require_dp4a() {
  if (code_capability() < 61) std::abort();
}

inline float fast_exp2(float power) { return std::exp2(power); }
inline float fast_log2(float value) { return std::log2(value); }
inline float fast_reciprocal(float value) { return 1 / value; }

inline void copy_async(SharedAddress to, const void* from, bool real = true) {
  harness::copy_async(resolve(to), from, real);
}
inline void commit_copies() { harness::commit_copies(); }

struct StagedCopy {
  void start(SharedAddress to, const void* from, bool real = true) const { copy_async(to, from, real); }
  void finish(SharedAddress /*to*/) const {}
};

template <int kPending>
void await_copies() {
  harness::await_copies(kPending);
}

template <class T>
void require_mma() {
  if (code_capability() < (std::is_same_v<T, F16> || std::is_same_v<T, std::int8_t> ? 75 : 80)) std::abort();
}

uint4 load_matrices(SharedAddress row);
uint4 load_matrices_transposed(SharedAddress row);

template <class T>
void mma(float4& sum, uint4 a, uint2 b);
void mma_bytes(Four<int>& sum, uint4 a, uint2 b);
void mma_doubles(Four<double>& sum, uint4 a, uint2 b);

}  // namespace unspool::gpu::ptx
