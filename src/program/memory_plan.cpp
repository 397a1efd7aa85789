#include "program/memory_plan.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool {
namespace {

constexpr std::size_t kAlignment = 256;

/// For each value, the last stage during which it must be intact.
std::vector<ValueId> last_uses(const Plan& plan) {
  std::vector<ValueId> last(plan.stages.size());
  std::iota(last.begin(), last.end(), 0);
  for (auto id = static_cast<ValueId>(last.size()) - 1; id >= 0; --id) {
    const fused::Stage& stage = plan.stages[id];
    const auto* norm = std::get_if<fused::Norm>(&stage);
    const bool foldable = (norm != nullptr && norm->is_foldable()) || std::holds_alternative<fused::PickRows>(stage);
    for (const ValueId input : fused::inputs_of(stage)) last[input] = std::max(last[input], foldable ? last[id] : id);
  }
  return last;
}

}  // namespace

/// The largest value goes first, and each takes the lowest gap among those that are alive with it.
MemoryPlan plan_memory(const Plan& plan, std::span<const std::size_t> value_bytes) {
  if (value_bytes.size() != plan.stages.size()) {
    fail("plan_memory: {} sizes were given for {} values", value_bytes.size(), plan.stages.size());
  }
  const std::vector<ValueId> last = last_uses(plan);
  std::vector<ValueId> largest_first(last.size());
  std::iota(largest_first.begin(), largest_first.end(), 0);
  std::ranges::stable_sort(largest_first, std::greater{}, [&](ValueId id) { return value_bytes[id]; });

  MemoryPlan memory{std::vector<std::size_t>(last.size())};
  const auto start = [&](ValueId id) { return memory.offsets[id]; };
  const auto size = [&](ValueId id) { return round_up(value_bytes[id], kAlignment); };
  std::vector<ValueId> lowest_first;
  for (const ValueId id : largest_first) {
    std::size_t offset = 0;
    for (const ValueId other : lowest_first) {
      if (last[other] < id || last[id] < other) continue;
      if (offset + size(id) <= start(other)) break;
      offset = std::max(offset, start(other) + size(other));
    }
    memory.offsets[id] = offset;
    memory.bytes = std::max(memory.bytes, offset + size(id));
    lowest_first.insert(std::ranges::upper_bound(lowest_first, offset, {}, start), id);
  }
  return memory;
}

}  // namespace unspool
