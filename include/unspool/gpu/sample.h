#pragma once

// Chooses a token from each row of logits, with settings of its own and without sorting.

#include "unspool/gpu/logits.h"

namespace unspool::gpu {

/// The candidates are the tokens at or above the top_k-th largest value; of these, those at or above the value at which
/// their probability, summed from the top, first reaches top_p; and of these, those whose probability is at least min_p
/// times the largest. One is drawn in proportion to its probability.
struct SampleSettings {
  /// Unless it is positive, the choice is the largest value, and among equals the lowest id.
  float temperature = 1;
  /// 0 is off.
  std::int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  /// The same pair gives the same noise: gumbel_noise(draw_key(seed, 0, offset), token) in noise.h.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// One entry for each row, on the device.
struct Sampled {
  /// A token, kNotFinite or kNoTokenLeft.
  std::int32_t* tokens = nullptr;
  /// The model's own, before rules, temperature and filters, or 0 where there is no token. May be null.
  float* logprobs = nullptr;
};

/// `settings` has an entry for each row, on the device. Null makes every row greedy. A row's result does not depend on
/// the other rows.
void sample(const Logits& logits, const SampleSettings* settings, const Sampled& sampled, const LogitRules& rules = {},
            On on = {});

}  // namespace unspool::gpu
