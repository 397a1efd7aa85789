#pragma once

// What sample.h and beam.h take: rows of logits, and rules that change them on the way in.

#include <cstdint>

#include "unspool/gpu/call.h"
#include "unspool/gpu/half.h"

namespace unspool::gpu {

/// In place of a token: the row held a NaN or +infinity, or nothing finite.
inline constexpr std::int32_t kNotFinite = -1;
/// In place of a token: the rules banned every token.
inline constexpr std::int32_t kNoTokenLeft = -2;

struct LogitShape {
  static constexpr std::int64_t kPacked = -1;

  /// At most 65,535.
  std::int64_t rows = 0;
  /// From 1 to 2^30.
  std::int64_t vocabulary = 0;
  /// Values from the start of one row to the next. Rows that start at multiples of 16 bytes are read fastest.
  std::int64_t row_stride = kPacked;
};

enum class LogitType : std::uint8_t { kF32, kF16, kBF16 };

/// No call changes them.
struct Logits {
  Logits() = default;
  Logits(const float* data, const LogitShape& sizes) : values(data), shape(sizes) {}
  Logits(const F16* data, const LogitShape& sizes) : values(data), type(LogitType::kF16), shape(sizes) {}
  Logits(const BF16* data, const LogitShape& sizes) : values(data), type(LogitType::kBF16), shape(sizes) {}

  const void* values = nullptr;
  LogitType type = LogitType::kF32;
  LogitShape shape;
};

/// What one row's history does to it, in the order of the fields and in fp32.
struct Penalties {
  /// How many tokens the row's history holds, and how many of them are the prompt.
  std::int32_t history_length = 0;
  std::int32_t prompt_length = 0;
  /// Divides the positive and multiplies the negative value of each token in the history. Off unless it is positive.
  float repetition_penalty = 1;
  /// A token that stands `count` > 0 times after the prompt loses count * frequency_penalty + presence_penalty.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// Bans each token that would repeat an n-gram of the history. 0 is off.
  std::int32_t no_repeat_ngram_size = 0;
};

/// All arrays are on the device.
struct LogitRules {
  /// One for each row, or null.
  const Penalties* penalties = nullptr;
  /// [rows][history_stride], read only with `penalties`. An id outside the vocabulary changes no value.
  const std::int32_t* history = nullptr;
  std::int64_t history_stride = 0;
  /// Unless null, a token is banned where bit id % 32 of word id / 32 is clear.
  const std::uint32_t* allowed = nullptr;
  /// Words from one row's mask to the next. 0 gives every row the same.
  std::int64_t allowed_stride = 0;
};

}  // namespace unspool::gpu
