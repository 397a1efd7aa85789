#pragma once

// The random numbers of sampling. This needs no CUDA header, so that code for a CPU can draw the same ones.

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define UNSPOOL_HOST_DEVICE __host__ __device__
#else
#define UNSPOOL_HOST_DEVICE
#endif

namespace unspool::gpu {

/// Output number `index` of the SplitMix64 generator that starts from `state`.
UNSPOOL_HOST_DEVICE inline std::uint64_t random_bits(std::uint64_t state, std::uint64_t index) {
  std::uint64_t bits = state + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// Names one draw: the token at `position` of a request's choice number `choice`.
UNSPOOL_HOST_DEVICE inline std::uint64_t draw_key(std::uint64_t seed, int choice, std::uint64_t position) {
  return random_bits(random_bits(random_bits(seed, 0), choice), position);
}

UNSPOOL_HOST_DEVICE inline std::uint32_t noise_bits(std::uint64_t key, int token) {
  return static_cast<std::uint32_t>(random_bits(key, token) >> 32);
}

/// Strictly between 0 and 1, and finest near 0, where unlikely tokens win.
UNSPOOL_HOST_DEVICE inline float uniform_noise(std::uint64_t key, int token) {
  return fminf((static_cast<float>(noise_bits(key, token)) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
}

/// A standard Gumbel variate, between -2.9 and 22.9, that falls as uniform_noise() rises.
UNSPOOL_HOST_DEVICE inline float gumbel_noise(std::uint64_t key, int token) {
  return -logf(-log1pf(-uniform_noise(key, token)));
}

}  // namespace unspool::gpu
