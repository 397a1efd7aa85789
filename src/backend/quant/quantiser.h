#pragma once

// Turns a row of weights into groups of small integers with one scale each, or into FP8 with one for the row: weight =
// code * scale. Device code shares this header, so it is C++17, and every back end gets the same codes.

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/quant/e4m3.h"

namespace unspool {

/// Codes have 4, 6 or 8 bits. A row is padded with zeros to whole groups.
UNSPOOL_HOST_DEVICE constexpr int group_size(int bits) { return bits == 8 ? 64 : 32; }

namespace quantiser {

constexpr int kCandidates = 16;
/// A scale has six significant bits. Both 16-bit formats then hold it and three times it exactly, so that one fused
/// multiply-add makes a weight from a code.
constexpr int kDroppedBits = 18;

/// The scale that lies `steps` further from zero than the last one within `bound`.
UNSPOOL_HOST_DEVICE inline float candidate(float bound, int steps) {
  return quant::float_of(((quant::bits_of(bound) >> kDroppedBits) + steps) << kDroppedBits);
}

/// Ties go to even. On baseline x86-64 rintf would be a call, as would fminf and fmaxf.
UNSPOOL_HOST_DEVICE inline float nearest_integer(float ratio) {
  constexpr float kNoFraction = 0x1.8p23F;
  return (ratio + kNoFraction) - kNoFraction;
}

UNSPOOL_HOST_DEVICE inline float nearest_code(float ratio, int bits) {
  const auto limit = static_cast<float>(1 << (bits - 1));
  const float rounded = nearest_integer(ratio);
  const float raised = rounded > -limit ? rounded : -limit;
  return raised < limit - 1 ? raised : limit - 1;
}

}  // namespace quantiser

/// From -2^(bits - 1) to 2^(bits - 1) - 1.
UNSPOOL_HOST_DEVICE inline int code_of(float value, float scale, int bits) {
  return static_cast<int>(quantiser::nearest_code(value * (scale == 0 ? 0 : 1 / scale), bits));
}

/// For group_size(bits) values: of 16 neighbouring scales, the one with the least squared error. `importance`, where
/// given, weighs each value's error. The scale may be negative, and is NaN if a value is not finite.
UNSPOOL_HOST_DEVICE inline float choose_scale(const float* values, int bits, const float* importance = nullptr) {
  using quantiser::candidate, quantiser::kCandidates, quant::bits_of;
  // With its sign rotated to the end, a float's word sorts by magnitude, and a NaN comes last.
  std::uint32_t key = 0;
  for (int i = 0; i < group_size(bits); ++i) {
    const std::uint32_t rotated = bits_of(values[i]) << 1 | bits_of(values[i]) >> 31;
    key = rotated > key ? rotated : key;
  }
  const float largest = quant::float_of(key >> 1);
  if (!std::isfinite(largest)) return NAN;
  // A smaller scale would have no reciprocal.
  if (largest < 0x1p-118F) return 0;

  // The largest value takes the negative codes, which have one more. The first candidate clips it a little.
  const auto limit = static_cast<float>(1 << (bits - 1));
  const float bound = ((key & 1) != 0 ? largest : -largest) / (limit + 0.9F);
  // Rounding up could overflow.
  if (largest > 0x1p127F) return candidate(bound, 0);

  // The host's vectors run across the candidates, so each sum keeps its order.
  float inverses[kCandidates];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code
  float errors[kCandidates];    // NOLINT(modernize-avoid-c-arrays)
  for (int k = 0; k < kCandidates; ++k) {
    inverses[k] = 1 / candidate(bound, k);
    errors[k] = 0;
  }
  for (int i = 0; i < group_size(bits); ++i) {
    const float value = values[i];
    const float weight = importance != nullptr ? importance[i] : 1;
    const auto add_errors = [&](auto nearest) {
      for (int k = 0; k < kCandidates; ++k) {
        const float ratio = value * inverses[k];
        const float miss = ratio - nearest(ratio);
        errors[k] += miss * miss * weight;
      }
    };
    // Clipping doubles the work, and few values need it.
    if (fabsf(value * inverses[0] + 0.5F) < limit) {
      add_errors([](float ratio) { return quantiser::nearest_integer(ratio); });
    } else {
      add_errors([bits](float ratio) { return quantiser::nearest_code(ratio, bits); });
    }
  }
  int best = 0;
  float least = INFINITY;
  for (int k = 0; k < kCandidates; ++k) {
    const float step = candidate(bound, k) * inverses[0];
    const float error = errors[k] * step * step;
    best = error < least ? k : best;
    least = error < least ? error : least;
  }
  return candidate(bound, best);
}

/// A number by which values sort by magnitude, with a NaN last.
UNSPOOL_HOST_DEVICE inline std::uint32_t magnitude_key(float value) { return quant::bits_of(value) & 0x7fffffff; }

/// The scale of a row in FP8, from its largest magnitude_key(). Floats lose nothing to a power of two, and every dtype
/// then holds code * scale exactly. It is NaN if a value is not finite.
UNSPOOL_HOST_DEVICE inline float fp8_scale(std::uint32_t largest_key) {
  const float largest = quant::float_of(largest_key);
  if (!std::isfinite(largest)) return NAN;
  if (largest < 0x1p-100F) return 0;
  return quant::float_of((quant::bits_of(largest / quant::kLargestE4M3) + 0x7fffff) & 0x7f800000);
}

UNSPOOL_HOST_DEVICE inline std::uint8_t fp8_code(float value, float scale) {
  return scale > 0 ? static_cast<std::uint8_t>(quant::e4m3_code(value * (1 / scale))) : 0;
}

inline float fp8_scale_of_row(const float* values, std::size_t count) {
  std::uint32_t key = 0;
  for (std::size_t i = 0; i < count; ++i) key = magnitude_key(values[i]) > key ? magnitude_key(values[i]) : key;
  return fp8_scale(key);
}

}  // namespace unspool
