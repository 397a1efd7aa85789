#pragma once

#include <limits>
#include <vector>

#include "backend/cache_groups.h"
#include "backend/cuda/kernels/embed.h"
#include "program/plan.h"

namespace unspool::cuda {

/// The formats in which a value is stored: those that its readers need, and the one that its kernel gives.
struct Forms {
  /// In fp32, for a norm or an addition.
  bool wide = false;
  /// In the format of activations, for a matrix product.
  bool narrow = false;
};

/// What the kernels of a pass need to know about the whole plan.
struct PlanFacts {
  /// Throws InputError for a size beyond the kernels' limits.
  PlanFacts(const Plan& plan, const CacheGroups& cache_groups);

  /// Where a rotation starts in `rotary_pairs`.
  int first_pair_of(const Rotation& rotation) const;
  /// The padded widths of the exported values that start before this column of Step::outputs, or of all.
  int padded_exports(int column = std::numeric_limits<int>::max()) const;

  CacheGroups groups;
  /// 0 in a plan that only exports.
  int vocabulary = 0;
  /// Of Step::inputs, and of each exported value in the order of Step::outputs.
  int input_width = 0;
  std::vector<int> export_widths;
  bool has_encoder = false;
  bool has_full_layers = false;
  bool has_experts = false;
  bool has_host_experts = false;
  /// Of the decoder's attentions: the most KV heads, and whether each query head has its own in all of them.
  int kv_heads = 1;
  bool has_own_keys = true;
  /// One for each value.
  std::vector<Forms> forms;
  std::vector<Rotation> rotations;
  std::vector<RotaryPair> rotary_pairs;
};

/// Whether a stage's kernel writes only the narrow form, or only the wide one. The rest write what is asked for.
bool gives_only_narrow(const fused::Stage& stage, Forms forms);
bool gives_only_wide(const fused::Stage& stage, Forms forms);

}  // namespace unspool::cuda
