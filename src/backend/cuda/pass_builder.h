#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/pass.h"
#include "backend/cuda/plan_facts.h"

namespace unspool::cuda {

/// What passes may hold, for one model on one card.
struct PassLimits {
  PassLimits() = default;
  PassLimits(const PlanFacts& facts, const Capacity& step_capacity, int context, bool tensor_cores);

  /// The counts of pages and states may be set later.
  Capacity capacity;
  /// Whether any layer attends over the full group, which otherwise holds only the tokens' ids.
  bool has_full_layers = false;
  /// Whether passes of decode are padded to a bucket, for a CUDA graph. No graph can hold the CPU's experts.
  bool has_graphs = true;
  /// The largest in every count.
  PassShape largest;
  std::size_t pages = 0;
  /// Attention is launched for this many splits at a time, which bounds its scratch. A token's are in one launch.
  int launch_splits = 0;
  /// How many tokens may share a split of their source.
  int rows_in_split = 1;
  /// With more splits than this, blocks wait for room on the card, so each should take no more than it needs.
  int crowd_splits = 0;
  int choosable_tokens = 0;
};

/// The passes that carry out a step, in order. Its picks report to consecutive results from `first_result` on.
/// Unless `late_mask_words` is 0, the masks go in LateMasks, where each result has so many words.
std::vector<Pass> make_passes(const Step& step, const PassLimits& limits, int first_result, int late_mask_words = 0);

}  // namespace unspool::cuda
