// The stages whose rows each meet one weight of a stack.

#include <utility>

#include "backend/cuda/forward/launcher.h"

namespace unspool::cuda {

ExpertsParams Launcher::experts_of(const fused::Experts& stage) const {
  const Weights& weights = model_.weights;
  const Routing& routing = stage.routing;
  return {.input = value(stage.input).narrow,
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
          .offsets = scratch().expert_offsets};
}

// A row's phase alone says which side computes it, so that its bits do not depend on the other rows.
void Launcher::enqueue(const fused::Experts& stage) {
  ExpertsParams params = experts_of(stage);
  if (!stage.in_host) return mix_experts(queue_, model_.precision, params);
  if (pending_experts_) finish_host_experts();
  const std::ptrdiff_t skipped = shape_.decode_rows;
  if (skipped > 0) {
    model_.offload->begin(queue_, stage_, value(stage.input), value(stage.logits), shape_.decode_rows);
    pending_experts_ = stage_;
  }
  if (skipped == params.rows) return;
  params.rows -= shape_.decode_rows;
  params.row_inputs += skipped;
  params.input = static_cast<const char*>(params.input) +
                 skipped * params.gate_up.all.columns * bytes_of(model_.precision.activations());
  params.router.logits += skipped * padded(stage.routing.logits());
  params.output += skipped * padded(output().width);
  model_.offload->mix_on_device(queue_, stage_, params);
}

void Launcher::finish_host_experts() {
  if (const std::optional<ValueId> stage = std::exchange(pending_experts_, std::nullopt)) {
    model_.offload->finish(queue_, value(stage));
    convert_output(*stage);
  }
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
