#include "backend/cuda/workspace.h"

#include "program/memory_plan.h"

namespace unspool::cuda {
namespace {

std::vector<Workspace::Value> carve_values(gpu::Carver& carver, const Plan& plan, const std::vector<Forms>& forms,
                                           const Workspace::Sizes& sizes) {
  const std::size_t count = plan.values.size();
  std::vector<std::size_t> wide_bytes(count);
  std::vector<std::size_t> bytes(count);
  for (std::size_t i = 0; i < count; ++i) {
    const PassShape& largest = sizes.passes.largest;
    const std::size_t rows = plan.values[i].rows == Rows::kPicked ? largest.sampler.picks : largest.rows;
    const std::size_t numbers = rows * padded(plan.values[i].width);
    wide_bytes[i] = forms[i].wide ? numbers * sizeof(float) : 0;
    bytes[i] = wide_bytes[i] + (forms[i].narrow ? numbers * bytes_of(sizes.activations) : 0);
  }
  const MemoryPlan places = plan_memory(plan, bytes);
  char* shared = carver.take<char>(places.bytes);
  std::vector<Workspace::Value> values(count);
  for (std::size_t i = 0; shared != nullptr && i < count; ++i) {
    if (forms[i].wide) values[i].wide = reinterpret_cast<float*>(shared + places.offsets[i]);
    if (forms[i].narrow) values[i].narrow = shared + places.offsets[i] + wide_bytes[i];
  }
  return values;
}

}  // namespace

Workspace Workspace::carve(gpu::Carver& carver, const Plan& plan, const PlanFacts& facts, const Sizes& sizes) {
  const PassLimits& passes = sizes.passes;
  const auto rows = static_cast<std::size_t>(passes.largest.rows);
  const auto slots = static_cast<std::size_t>(sizes.slots);
  const int context_pages = divide_up(sizes.context, kPageTokens);
  const std::size_t pairs = facts.rotation.frequencies.size();
  const std::size_t partials =
      static_cast<std::size_t>(passes.launch_splits) * passes.rows_in_split * facts.attention.heads;
  const int all_heads = padded(facts.query_width + 2 * facts.attention.kv_heads * facts.attention.head_size);
  return {.values = carve_values(carver, plan, facts.forms, sizes),
          .input = carver.take<char>(PassLayout(passes.largest).bytes(passes.pages)),
          .slots = {carver.take<int>(slots), carver.take<int>(slots), carver.take<float>(slots)},
          .ancestry = carver.take<int>(slots * context_pages),
          .ancestry_stride = context_pages,
          .frequencies = carver.take<float>(pairs),
          .turns = carver.take<float2>(rows * pairs),
          .queries = carver.take<char>(rows * bytes_of(sizes.activations) * padded(facts.query_width)),
          .raw_heads = carver.take<float>(facts.has_head_norms ? rows * all_heads : 0),
          .slice_sums = carver.take<float>(sizes.slice_values),
          .quantised_scratch = carver.take<char>(sizes.quantised_bytes),
          .partial_outputs = carver.take<float>(partials * facts.attention.head_size),
          .partial_weights = carver.take<float2>(partials),
          .arrivals = carver.take<int>(partials)};
}

}  // namespace unspool::cuda
