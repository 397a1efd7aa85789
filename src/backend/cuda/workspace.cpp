#include "backend/cuda/workspace.h"

#include "program/memory_plan.h"

namespace unspool::cuda {
namespace {

std::vector<void*> carve_values(gpu::Carver& carver, const Plan& plan, const PassShape& largest, Format activations) {
  const std::size_t count = plan.values.size();
  const auto row_bytes = [&](std::size_t i) {
    return static_cast<std::size_t>(padded(plan.values[i].width)) *
           (makes_activations(plan.stages[i]) ? bytes_of(activations) : 4);
  };
  std::vector<std::size_t> bytes(count);
  for (std::size_t i = 0; i < count; ++i) {
    // The norm that follows a pick reads the rows where they are.
    if (std::holds_alternative<fused::PickRows>(plan.stages[i])) continue;
    bytes[i] = row_bytes(i) * (plan.values[i].rows == Rows::kTokens ? largest.rows : largest.picks);
  }
  const MemoryPlan places = plan_memory(plan, bytes);
  char* shared = carver.take<char>(places.bytes);
  std::vector<void*> values(count);
  for (std::size_t i = 0; shared != nullptr && i < count; ++i) values[i] = shared + places.offsets[i];
  return values;
}

}  // namespace

Workspace Workspace::carve(gpu::Carver& carver, const Plan& plan, const PassShape& largest, int slots,
                           Format activations) {
  const PlanFacts facts(plan);
  const auto rows = static_cast<std::size_t>(largest.rows);
  const std::size_t pairs = facts.rotation.frequencies.size();
  const std::size_t partials = static_cast<std::size_t>(largest.splits) * facts.attention.heads;
  return {.values = carve_values(carver, plan, largest, activations),
          .input = carver.take<char>(PassLayout(largest).bytes),
          .token_slots = carver.take<int>(slots),
          .frequencies = carver.take<float>(pairs),
          .turns = carver.take<float2>(rows * pairs),
          .queries = carver.take<char>(rows * bytes_of(activations) *
                                       padded(facts.attention.heads * facts.attention.head_size)),
          .partial_outputs = carver.take<float>(partials * facts.attention.head_size),
          .partial_weights = carver.take<float2>(partials),
          .arrivals = carver.take<int>(partials),
          .select = SelectScratch::carve(carver, largest.picks, facts.vocabulary)};
}

}  // namespace unspool::cuda
