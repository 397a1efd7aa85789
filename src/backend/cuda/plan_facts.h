#pragma once

#include "program/plan.h"

namespace unspool::cuda {

/// What the kernels need a whole plan to agree on.
struct PlanFacts {
  /// Throws InputError for a plan that the kernels cannot run.
  explicit PlanFacts(const Plan& plan);

  int layers = 0;
  AttentionShape attention;
  Rotation rotation;
  int vocabulary = 0;
};

/// Whether a stage's value enters a matrix product, in the format of activations. Other values are fp32.
bool makes_activations(const fused::Stage& stage);

}  // namespace unspool::cuda
