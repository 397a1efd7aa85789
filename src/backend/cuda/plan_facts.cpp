#include "backend/cuda/plan_facts.h"

#include "backend/cuda/kernels/types.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

/// Checks that each input has the format in which the stage's kernel reads it.
void check_inputs(const Plan& plan, const fused::Stage& stage) {
  const auto narrow = [&](ValueId value) { return makes_activations(plan.stages[value]); };
  const auto picked = [&](ValueId value) { return std::holds_alternative<fused::PickRows>(plan.stages[value]); };
  bool readable = true;
  if (const auto* linear = std::get_if<fused::Linear>(&stage)) {
    readable = narrow(linear->input) && !(linear->addend && (narrow(*linear->addend) || picked(*linear->addend)));
  } else if (const auto* attention = std::get_if<fused::SelfAttention>(&stage)) {
    readable = narrow(attention->input);
  } else {
    for (const ValueId input : fused::inputs_of(stage)) readable = readable && !narrow(input);
  }
  if (!readable) refuse("the CUDA back end runs only models that normalise the input of each block");
}

}  // namespace

bool makes_activations(const fused::Stage& stage) {
  const auto* linear = std::get_if<fused::Linear>(&stage);
  return (linear != nullptr && linear->activation) || std::holds_alternative<fused::Norm>(stage) ||
         std::holds_alternative<fused::SelfAttention>(stage);
}

PlanFacts::PlanFacts(const Plan& plan) : vocabulary(plan.values.back().width) {
  for (const fused::Stage& stage : plan.stages) {
    check_inputs(plan, stage);
    const auto* layer = std::get_if<fused::SelfAttention>(&stage);
    if (layer == nullptr) continue;
    if (layers++ == 0) {
      attention = layer->shape;
      rotation = layer->rotation;
    }
    if (layer->shape.heads != attention.heads || layer->shape.kv_heads != attention.kv_heads ||
        layer->shape.head_size != attention.head_size || layer->rotation != rotation) {
      refuse("the CUDA back end needs the same heads and rotary embedding in every layer");
    }
  }
  if (layers == 0) refuse("the CUDA back end needs a model with at least one layer");
  if (attention.head_size % 8 != 0 || attention.head_size > kMaxHeadSize) {
    refuse("the CUDA back end needs a head size that is a multiple of 8 and at most {}, not {}", kMaxHeadSize,
           attention.head_size);
  }
}

}  // namespace unspool::cuda
