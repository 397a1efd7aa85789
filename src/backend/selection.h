#pragma once

#include <span>

#include "backend/step.h"

namespace unspool {

/// Answers a pick from one row of logits, by the rules in step.h. `choosable_tokens` is as in BackendOptions.
Choice choose(std::span<const float> logits, const Pick& pick, int choosable_tokens);

}  // namespace unspool
