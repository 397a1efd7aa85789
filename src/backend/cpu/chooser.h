#pragma once

#include <span>

#include "backend/cpu/kernels.h"
#include "backend/step.h"

namespace unspool::cpu {

/// Answers picks by the rules in step.h, in a few passes over the logits and without sorting them.
struct Chooser {
  const Kernels& kernels;
  /// As in BackendOptions.
  int choosable_tokens = 0;
  /// Room for a padded row of logits.
  float* scratch = nullptr;

  Choice choose(std::span<const float> logits, const Pick& pick) const;
};

}  // namespace unspool::cpu
