#pragma once

// Turns a row of weights into groups of small integers with one scale each: weight = code * scale. Device code shares
// this header, so it is C++17, and every back end gets the same codes.

#include <cmath>
#include <cstdint>
#include <cstring>

#include "unspool/gpu/noise.h"

namespace unspool {

/// Codes have 4, 6 or 8 bits. A row is padded with zeros to whole groups.
UNSPOOL_HOST_DEVICE constexpr int group_size(int bits) { return bits == 8 ? 64 : 32; }

/// A scale has six significant bits. Both 16-bit formats then hold it and three times it exactly, so that one fused
/// multiply-add makes a weight from a code.
UNSPOOL_HOST_DEVICE inline float round_scale(float scale) {
  std::uint32_t word = 0;
  memcpy(&word, &scale, sizeof word);
  word = (word + (1U << 17)) & ~((1U << 18) - 1);
  memcpy(&scale, &word, sizeof word);
  return scale;
}

/// From -2^(bits - 1) to 2^(bits - 1) - 1.
UNSPOOL_HOST_DEVICE inline int code_of(float value, float scale, int bits) {
  const auto limit = static_cast<float>(1 << (bits - 1));
  return scale == 0 ? 0 : static_cast<int>(rintf(fminf(fmaxf(value * (1 / scale), -limit), limit - 1)));
}

/// For group_size(bits) values. It may be negative, and is not finite if a value is not.
UNSPOOL_HOST_DEVICE inline float choose_scale(const float* values, int bits) {
  float extreme = 0;
  for (int i = 0; i < group_size(bits); ++i) {
    if (!std::isfinite(values[i])) return NAN;
    if (fabsf(values[i]) > fabsf(extreme)) extreme = values[i];
  }
  return round_scale(extreme / -static_cast<float>(1 << (bits - 1)));
}

}  // namespace unspool
