#pragma once

#include <span>

#include "backend/step.h"

namespace unspool {

inline bool needs_history(const Pick& pick) { return pick.rules || pick.sampling.uses_history(); }

/// Whether apply_rules() or sampling_after() may change anything for this pick.
inline bool has_rules(const Pick& pick) { return needs_history(pick) || pick.allowed; }

/// Applies a pick's rules and penalties and then its mask to a whole row, where a banned token becomes -infinity. The
/// rules' work grows with the history and their own size, and not with the vocabulary.
void apply_rules(std::span<float> row, const Pick& pick, std::span<const TokenId> history);

/// The pick's sampling, with top_p as far as it has decayed.
SamplingParams sampling_after(const Pick& pick, std::span<const TokenId> history);

/// The smallest logit that passes min_p, in a row whose largest is `top`.
float min_p_floor(float top, const SamplingParams& sampling);

}  // namespace unspool
