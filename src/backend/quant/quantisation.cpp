#include "backend/quant/quantisation.h"

#include <cmath>
#include <vector>

#include "backend/quant/quantiser.h"
#include "base/arithmetic.h"

namespace unspool {
namespace {

const fused::Linear* as_output_layer(const Plan& plan, const Weight& matrix) {
  const fused::Stage* last = &plan.stages.back();
  if (const auto* capped = std::get_if<fused::Elementwise>(last)) last = &plan.stages[capped->input];
  const auto* output = std::get_if<fused::Linear>(last);
  return output != nullptr && output->weight.identity() == matrix.identity() ? output : nullptr;
}

}  // namespace

std::optional<quant::WeightFormat> kept_format(const Plan& plan, const Weight& part,
                                               std::optional<Quantisation> quantisation) {
  using enum quant::FormatId;
  if (!quantisation || part.format()) return part.format();
  for (const fused::Stage& stage : plan.stages) {
    const auto* embed = std::get_if<fused::Embed>(&stage);
    if (embed != nullptr && embed->positions && embed->positions->identity() == part.identity()) return std::nullopt;
    // A table never meets 8-bit tensor cores, and integers of that size are more exact.
    if (embed != nullptr && embed->tokens.identity() == part.identity() && quantisation == Quantisation::kFp8) {
      return {{kInt8}};
    }
    // A router is small, and an error in it changes which experts run.
    const auto* experts = std::get_if<fused::Experts>(&stage);
    if (experts == nullptr) continue;
    const fused::Stage* logits = &plan.stages[experts->logits];
    if (const auto* slice = std::get_if<fused::Elementwise>(logits)) logits = &plan.stages[slice->input];
    const auto* router = std::get_if<fused::Linear>(logits);
    if (router != nullptr && router->weight.identity() == part.identity()) return std::nullopt;
  }
  if (quantisation == Quantisation::kInt8) return {{kInt8}};
  // An error in the output layer goes straight into the logits.
  const bool is_output = as_output_layer(plan, part) != nullptr;
  if (quantisation == Quantisation::kFp8) return {{is_output ? kInt8 : kFp8}};
  return {{is_output ? kInt6 : kInt4}};
}

// A few inputs of GPT-2's output layer are hundreds of times larger than the rest. They have the largest gains, and are
// large before the gain too, so a column's size goes with about the square of its gain.
std::optional<Weight> column_importance(const Plan& plan, const Weight& matrix) {
  const fused::Linear* output = as_output_layer(plan, matrix);
  if (output == nullptr) return std::nullopt;
  const fused::Stage* input = &plan.stages[output->input];
  if (const auto* pick = std::get_if<fused::PickRows>(input)) input = &plan.stages[pick->input];
  const auto* norm = std::get_if<fused::Norm>(input);
  if (norm == nullptr || norm->gain.rows() != matrix.columns()) return std::nullopt;

  std::vector<float> values = norm->gain.to_floats();
  double mean = 0;
  for (const float gain : values) mean += std::abs(gain) / static_cast<double>(values.size());
  if (!std::isnormal(mean)) return std::nullopt;
  // A column without gain still serves the norm's bias, or a tied embedding.
  constexpr double kLeast = 0.1;
  for (float& value : values) {
    const double size = (value / mean) * (value / mean);
    value = static_cast<float>(kLeast + size * size);
  }
  values.resize(round_up<std::size_t>(values.size(), group_size(8)));
  return Weight::from_values({"importance of " + matrix.name(), DType::kF32, std::ssize(values), 1}, values);
}

}  // namespace unspool
