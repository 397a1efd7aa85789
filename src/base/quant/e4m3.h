#pragma once

// FP8 with four bits of exponent and three of mantissa. It has no infinity, and 0x7f is NaN. Device code shares this
// header, so it is C++17.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "unspool/gpu/noise.h"

namespace unspool::quant {

inline constexpr float kLargestE4M3 = 448;

UNSPOOL_HOST_DEVICE inline std::uint32_t bits_of(float value) {
  std::uint32_t word = 0;
  memcpy(&word, &value, sizeof word);
  return word;
}

UNSPOOL_HOST_DEVICE inline float float_of(std::uint32_t word) {
  float value = 0;
  memcpy(&value, &word, sizeof value);
  return value;
}

/// The nearest code, ties to even. A finite value that is too large gives the largest, and any other NaN.
UNSPOOL_HOST_DEVICE inline std::uint32_t e4m3_code(float value) {
  const std::uint32_t bits = bits_of(value);
  const std::uint32_t size = bits & 0x7fffffff;
  if (size >= 0x7f800000) return 0x7f;
  const float kept = float_of(size) < kLargestE4M3 ? float_of(size) : kLargestE4M3;
  // The last bit of this number is worth one step between codes, so adding it rounds.
  const float carrier = float_of(bits_of(kept > 0x1p-6F ? kept : 0x1p-6F) & 0x7f800000) * 0x1p20F;
  return bits_of(((kept + carrier) - carrier) * 0x1p-120F) >> 20 | (bits >> 24 & 0x80);
}

/// The first is the lowest byte.
UNSPOOL_HOST_DEVICE inline std::uint32_t e4m3_codes(float first, float second, float third, float fourth) {
  return e4m3_code(first) | e4m3_code(second) << 8 | e4m3_code(third) << 16 | e4m3_code(fourth) << 24;
}

/// Of a word's lowest byte.
UNSPOOL_HOST_DEVICE inline float e4m3_value(std::uint32_t code) {
  return (code & 0x7f) == 0x7f ? NAN : float_of((code & 0x80) << 24 | (code & 0x7f) << 20) * 0x1p120F;
}

}  // namespace unspool::quant
