#pragma once

#include <cstddef>

#include "base/arithmetic.h"
#include "program/plan.h"

namespace unspool::cpu {

/// One key head's part of a delta net's state, which no other key head touches: the convolution's earlier inputs, as
/// [taps - 1, channels()], and then each value head's matrix, as [padded_values / strip, key_size, strip].
struct DeltaState {
  DeltaState(const fused::DeltaNet& net, int panel_width)
      : key_size(net.shape.key_size),
        padded_keys(round_up(key_size, panel_width)),
        padded_values(round_up(net.shape.value_size, 2 * panel_width)),
        value_heads(net.shape.value_heads / net.shape.key_heads),
        taps(static_cast<int>(net.convolution.columns())) {}

  int key_size;
  int padded_keys;
  /// Whole strips, which are two panels wide.
  int padded_values;
  int value_heads;
  int taps;

  /// The channels are the query, the key, and each value head, all padded.
  int key_channel() const { return padded_keys; }
  int value_channel(int head) const { return 2 * key_channel() + head * padded_values; }
  int channels() const { return value_channel(value_heads); }

  std::ptrdiff_t matrix_start(int head) const {
    return std::ptrdiff_t{taps - 1} * channels() + std::ptrdiff_t{head} * key_size * padded_values;
  }
  std::ptrdiff_t floats() const { return matrix_start(value_heads); }
};

}  // namespace unspool::cpu
