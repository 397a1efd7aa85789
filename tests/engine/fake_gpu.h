#pragma once

// Takes the CUDA back end's place at link time. It wraps the CPU back end, takes two steps in flight, and runs a step
// only when it is collected, so nothing that the engine submits can rest on an unread result.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backend/kv_cache_budget.h"

namespace unspool::testing {

/// Change it only while no engine has work.
struct FakeGpu {
  std::optional<std::string> obstacle;
  /// The free memory of a second GPU, if there is one.
  std::optional<std::size_t> second_gpu_bytes;
  /// A longer context does not fit.
  int longest_context = 1 << 20;
  /// Where set, the model must fit in this too.
  std::optional<KvCacheBudget> budget;
  /// Sees each step's results on the engine's thread, and may change them, wait or throw.
  std::function<void(int step, std::vector<Choice>&)> on_collect;

  /// What the last back end was asked for.
  std::optional<Tier> tier;
  std::vector<Step> steps;
  /// How many steps were submitted before the one before them was collected.
  int overlaps = 0;
};

FakeGpu& fake_gpu();

}  // namespace unspool::testing
