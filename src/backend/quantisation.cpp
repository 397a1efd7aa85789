#include "backend/quantisation.h"

namespace unspool {

int code_bits(const Plan& plan, const Weight& matrix, std::optional<Quantisation> quantisation) {
  if (!quantisation) return 0;
  for (const fused::Stage& stage : plan.stages) {
    const auto* embed = std::get_if<fused::Embed>(&stage);
    if (embed != nullptr && embed->positions && embed->positions->identity() == matrix.identity()) return 0;
  }
  if (quantisation == Quantisation::kInt8) return 8;
  // An error in the output layer goes straight into the logits.
  const auto* output = std::get_if<fused::Linear>(&plan.stages.back());
  return output != nullptr && output->weight.identity() == matrix.identity() ? 6 : 4;
}

}  // namespace unspool
