#pragma once

#include <vector>

#include "program/plan.h"

namespace unspool::cuda {

/// The formats in which a value is stored. A model that normalises after its blocks needs some values in both.
struct Forms {
  /// In fp32, for a norm or an addition.
  bool wide = false;
  /// In the format of activations, for a matrix product.
  bool narrow = false;
};

/// What the kernels need a whole plan to agree on.
struct PlanFacts {
  /// Throws InputError for a plan that the kernels cannot run.
  explicit PlanFacts(const Plan& plan);

  /// Of the decoder, as are the heads and the rotation.
  int layers = 0;
  AttentionShape attention;
  Rotation rotation;
  int vocabulary = 0;
  bool has_encoder = false;
  bool has_head_norms = false;
  /// The most values in a row of queries.
  int query_width = 0;
  /// One for each value.
  std::vector<Forms> forms;
};

}  // namespace unspool::cuda
