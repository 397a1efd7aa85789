#include "program/weight_counts.h"

namespace unspool {

WeightCounts count_weights(const Program& program) {
  const auto size = [](const Weight& weight) { return weight.rows() * weight.columns(); };
  WeightCounts counts;
  for (const Operation& operation : program.operations) {
    if (const auto* linear = std::get_if<op::Linear>(&operation)) {
      counts.always += size(linear->weight);
    } else if (const auto* heads = std::get_if<op::HeadLinear>(&operation)) {
      counts.always += size(heads->weights.front()) * std::ssize(heads->weights);
    } else if (const auto* layer = std::get_if<op::Experts>(&operation)) {
      const auto& [gate, up, down] = layer->experts.front();
      const std::int64_t each = size(gate.weight) + size(up.weight) + size(down.weight);
      if (layer->routing.shared != Routing::Shared::kNone) counts.always += each;
      counts.routed += each * layer->routing.experts;
      counts.chosen += each * layer->routing.chosen;
    }
  }
  return counts;
}

}  // namespace unspool
