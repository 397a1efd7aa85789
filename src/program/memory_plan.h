#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "program/plan.h"

namespace unspool {

struct MemoryPlan {
  /// Where each value starts: a multiple of 256.
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

/// Places a plan's values in one workspace, given the bytes of each. Values share memory once they are dead, and a
/// stage's output never overlaps one of its inputs. The input of a foldable Norm or a PickRows lives as long as its
/// output, so that a back end may fold such a stage into those that read it.
MemoryPlan plan_memory(const Plan& plan, std::span<const std::size_t> value_bytes);

}  // namespace unspool
