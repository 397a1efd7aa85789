#include "backend/cuda/plan_facts.h"

#include <algorithm>

#include "backend/cuda/kernels/types.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

template <class... Kinds>
bool is_any(const fused::Stage& stage) {
  return (std::holds_alternative<Kinds>(stage) || ...);
}

Forms forms_made_by(const fused::Stage& stage) {
  // The norm that follows a pick reads the rows where they are.
  if (is_any<fused::PickRows, fused::CacheSource>(stage)) return {};
  const auto* linear = std::get_if<fused::Linear>(&stage);
  const bool wide = is_any<fused::Embed>(stage) || (linear != nullptr && !linear->activation);
  return {.wide = wide, .narrow = !wide};
}

std::vector<Forms> find_forms(const Plan& plan) {
  std::vector<Forms> forms;
  const auto need = [&](ValueId value, bool Forms::*form) {
    if (!(forms[value].*form) && !is_any<fused::Embed, fused::Norm>(plan.stages[value])) {
      refuse("the CUDA back end runs only models that have a norm before or after each block");
    }
    forms[value].*form = true;
  };
  for (const fused::Stage& stage : plan.stages) {
    forms.push_back(forms_made_by(stage));
    if (is_any<fused::Embed>(stage)) continue;
    const ValueId input = fused::inputs_of(stage).front();
    if (is_any<fused::Norm>(stage) && is_any<fused::PickRows>(plan.stages[input])) continue;
    need(input, is_any<fused::Norm, fused::PickRows>(stage) ? &Forms::wide : &Forms::narrow);
    const auto* linear = std::get_if<fused::Linear>(&stage);
    if (linear != nullptr && linear->addend) need(*linear->addend, &Forms::wide);
  }
  return forms;
}

void check_head_size(int head_size) {
  if (head_size % 8 != 0 || head_size > kMaxHeadSize) {
    refuse("the CUDA back end needs a head size that is a multiple of 8 and at most {}, not {}", kMaxHeadSize,
           head_size);
  }
}

}  // namespace

PlanFacts::PlanFacts(const Plan& plan)
    : vocabulary(plan.values.back().width),
      has_encoder(plan.values.front().rows == Rows::kSource),
      forms(find_forms(plan)) {
  // Backwards, so that the decoder's heads are known when the encoder's are met.
  for (std::size_t i = plan.stages.size(); i-- > 0;) {
    const auto* layer = std::get_if<fused::SelfAttention>(&plan.stages[i]);
    if (layer == nullptr) continue;
    const AttentionShape& shape = layer->shape;
    check_head_size(shape.head_size);
    query_width = std::max(query_width, shape.heads * shape.head_size);
    has_head_norms |= layer->head_norms.has_value();
    const bool in_encoder = plan.values[i].rows == Rows::kSource;
    if (!in_encoder && layers++ == 0) {
      attention = shape;
      rotation = layer->rotation;
    }
    const bool alike = in_encoder ? shape.kv_heads * shape.head_size == attention.kv_heads * attention.head_size
                                  : shape.heads == attention.heads && shape.kv_heads == attention.kv_heads &&
                                        shape.head_size == attention.head_size;
    if (!alike || layer->rotation != rotation) {
      refuse("the CUDA back end needs the same heads and rotary embedding in every layer");
    }
  }
  if (layers == 0) refuse("the CUDA back end needs a model with at least one layer");
}

}  // namespace unspool::cuda
