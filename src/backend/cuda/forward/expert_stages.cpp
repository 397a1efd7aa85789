// The stages whose rows each meet one weight of a stack.

#include "backend/cuda/forward/launcher.h"

namespace unspool::cuda {

void Launcher::enqueue(const fused::Experts& stage) const {
  const Weights& weights = model_.weights;
  const Routing& routing = stage.routing;
  mix_experts(queue_, model_.precision,
              {.input = value(stage.input).narrow,
               .row_inputs = row_inputs(),
               .rows = rows(),
               .router = {.logits = value(stage.logits).wide,
                          .experts = routing.experts,
                          .chosen = routing.chosen,
                          .slots = routing.slots(),
                          .sigmoids = routing.scores == Routing::Scores::kSigmoid,
                          .renormalise = routing.renormalise,
                          .gated_shared = routing.shared == Routing::Shared::kGated,
                          .scale = routing.scale,
                          .expert_scales = weights.vector(routing.expert_scales),
                          .choice_bias = weights.vector(routing.choice_bias),
                          .groups = routing.groups,
                          .chosen_groups = routing.chosen_groups},
               .gate_up = weights.stack(stage.gate_up.front().weight),
               .down = weights.stack(stage.down.front().weight),
               .nonlinearity = nonlinearity_of(stage.gating.activation),
               .limit = stage.gating.limit,
               .output = output().wide,
               .addend = value(stage.addend).wide,
               .scale = stage.scale,
               .scratch = scratch().groups,
               .offsets = scratch().expert_offsets});
}

void Launcher::enqueue(const fused::HeadLinear& stage) const {
  const Weight& first = stage.weights.front();
  multiply_heads(queue_, model_.precision,
                 {.input = value(stage.input).narrow,
                  .output = output().narrow,
                  .rows = rows(),
                  .inputs_each = static_cast<int>(first.columns()),
                  .outputs_each = static_cast<int>(first.rows()),
                  .weight = model_.weights.stack(first),
                  .scratch = scratch().groups});
}

}  // namespace unspool::cuda
