#include "engine/speculation/draft_costs.h"

#include <algorithm>

#include "program/weight_counts.h"

namespace unspool {
namespace {

bool runs_on_gpu(const RunningModel& model) { return model.backend.device.starts_with("cuda"); }

/// Of its weights. The CPU sets the pace even where it has only a few of them.
double share_on_host(const RunningModel& model) {
  const BackendInfo& info = model.backend;
  if (!runs_on_gpu(model)) return 1;
  return static_cast<double>(info.host_bytes) / static_cast<double>(info.host_bytes + info.weight_bytes);
}

bool has_tensor_cores(const RunningModel& model) {
  return runs_on_gpu(model) && model.backend.tier != name_of(Tier::kSimt);
}

RowCosts dense_row_costs(const RunningModel& model) {
  // Less may be only the embedding, which is not read.
  constexpr double kSlowShare = 0.125;
  if (share_on_host(model) > kSlowShare) return model.is_quantised ? kQuantisedPlainCosts : kCpuCosts;
  if (model.backend.tier == name_of(Tier::kWgmma)) return model.is_quantised ? kQuantisedHopperCosts : kHopperCosts;
  if (model.is_quantised) return has_tensor_cores(model) ? kQuantisedTensorCoreCosts : kQuantisedPlainCosts;
  return has_tensor_cores(model) ? kTensorCoreCosts : kSimtCosts;
}

// Times are counted in the bytes that a GPU reads meanwhile.
constexpr double kCpuSlowness = 20;

double step_time(const RunningModel& model) {
  // On an H100 a step takes 11 us a layer beyond reading its weights, and its start and its sampler as much as three.
  constexpr double kLayerBytes = 33e6;
  constexpr int kOverheadLayers = 3;
  // Without tensor cores, unpacking a weight takes about as long as reading this much more.
  constexpr double kUnpackingBytes = 0.3;
  const WeightCounts counts = count_weights(model.program);
  const auto stored = static_cast<double>(model.backend.weight_bytes + model.backend.host_bytes) /
                      static_cast<double>(counts.always + counts.routed);
  const double each = model.is_quantised ? stored + (has_tensor_cores(model) ? 0 : kUnpackingBytes) : stored;
  // A table that is only looked up is stored, but not read.
  const double bytes =
      std::min(each, static_cast<double>(size_of(model.backend.dtype))) * static_cast<double>(counts.active());
  if (!runs_on_gpu(model)) return kCpuSlowness * bytes;
  const auto layers = std::ranges::count_if(model.program.operations, [](const Operation& operation) {
    return std::holds_alternative<op::Attention>(operation) || std::holds_alternative<op::DeltaNet>(operation) ||
           std::holds_alternative<op::SharedAttention>(operation) ||
           std::holds_alternative<op::LatentAttention>(operation);
  });
  return bytes * (1 + (kCpuSlowness - 1) * share_on_host(model)) +
         kLayerBytes * static_cast<double>(layers + kOverheadLayers);
}

/// For one weight and one token of a prefill. A core of an EPYC does two such products while it reads a byte.
double product_time(const RunningModel& model) {
  return has_tensor_cores(model) ? 0.015 : runs_on_gpu(model) ? 0.1 : kCpuSlowness * 0.5;
}

double output_layer_weights(const Program& program) {
  const auto* linear = std::get_if<op::Linear>(&program.operations.back());
  return linear == nullptr ? 0 : static_cast<double>(linear->weight.rows() * linear->weight.columns());
}

}  // namespace

RowCosts row_costs(const RunningModel& model) {
  RowCosts costs = dense_row_costs(model);
  const WeightCounts counts = count_weights(model.program);
  if (counts.routed == 0) return costs;
  costs.expert_weights = static_cast<float>(counts.chosen) / static_cast<float>(counts.active());
  costs.chosen_experts = static_cast<float>(counts.chosen) / static_cast<float>(counts.routed);
  return costs;
}

DraftCosts draft_costs(const RunningModel& draft, const RunningModel& target) {
  const double unit = step_time(target);
  const double output = output_layer_weights(draft.program);
  const double layers = static_cast<double>(count_weights(draft.program).active()) - output;
  return {.step = static_cast<float>(step_time(draft) / unit),
          .token = static_cast<float>(layers * product_time(draft) / unit),
          .pick = static_cast<float>(output * product_time(draft) / unit)};
}

}  // namespace unspool
