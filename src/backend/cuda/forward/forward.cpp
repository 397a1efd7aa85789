#include "backend/cuda/forward/forward.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/forward/launcher.h"
#include "backend/cuda/kernels/embed.h"

namespace unspool::cuda {

void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape) {
  Launcher(queue, model, shape).run();
}

void enqueue_sampler(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape,
                     const std::uint32_t* late_masks) {
  Launcher(queue, model, shape).sample(late_masks);
}

void Launcher::run() {
  if (shape_.beams > 0) follow();
  for (stage_ = 0; stage_ < stage_count(); ++stage_) {
    if (rows() == 0) continue;
    if (pending_experts_ && std::ranges::count(fused::inputs_of(plan_.stages[stage_]), pending_experts_) > 0) {
      finish_host_experts();
    }
    std::visit([this](const auto& stage) { this->enqueue(stage); }, plan_.stages[stage_]);
    if (pending_experts_ != stage_) convert_output(stage_);
  }
  if (shape_.sampler.picks > 0 && !shape_.sampler.late_masks) sample(nullptr);
}

void Launcher::sample(const std::uint32_t* late_masks) const {
  model_.sampler.enqueue(queue_, shape_.sampler,
                         {.logits = memory_.values.back().wide,
                          .input = input<char>(layout_.sampler),
                          .pages = input<int>(layout_.pages),
                          .cached_tokens = model_.cache.full().tokens,
                          .slots = memory_.slots,
                          .late_masks = late_masks});
}

void Launcher::follow() const {
  const auto follow_in = [&](Keys keys, const KvCache& cache, std::size_t beams, int* ancestry) {
    follow_parents(queue_, {.cache = cache,
                            .beams = input<BeamInput>(beams),
                            .beam_count = shape_.beams,
                            .slot_tokens = memory_.slots.tokens,
                            .slot_parents = memory_.slots.parents,
                            .slot_scores = memory_.slots.scores,
                            .ancestry = ancestry,
                            .ancestry_stride = memory_.ancestry_stride,
                            .splits = cache.layer_count > 0 ? input<KeySplit>(layout_.attention[keys].splits) : nullptr,
                            .pages = input<int>(layout_.pages)});
  };
  follow_in(kFull, model_.cache.full(), layout_.beams, memory_.ancestry);
  if (shape_.has_window) follow_in(kWindow, model_.cache.window(), layout_.window_beams, memory_.window_ancestry);
  if (shape_.runs > 0) {
    follow_states(queue_,
                  {model_.cache.states(), input<BeamInput>(layout_.beams), shape_.beams, memory_.slots.parents});
  }
}

EmbedParams Launcher::token_notes() {
  return {.inputs = row_inputs(),
          .rows = rows(),
          .token_slots = memory_.slots.tokens,
          .cached_tokens = model_.cache.full().tokens,
          .pairs = memory_.rotary_pairs,
          .rotary_pairs = std::exchange(has_turns_, true) ? 0 : turn_stride(),
          .turns = memory_.turns,
          .position_ids = shape_.texts > 0 ? input<int>(layout_.position_ids) : nullptr};
}

void Launcher::enqueue(const fused::Embed& stage) {
  EmbedParams params = token_notes();
  params.tokens = model_.weights.matrix(stage.tokens);
  params.width = output().width;
  params.by_position = stage.index == op::Embed::Index::kPosition;
  params.scale = stage.scale;
  if (stage.positions) params.positions = model_.weights.matrix(*stage.positions);
  params.output = output().wide;
  params.narrow_output = output().narrow;
  embed(queue_, model_.precision, params);
}

void Launcher::enqueue(const fused::Input& stage) {
  // Every pass starts with this kernel, which has nothing to look up in a table without columns.
  if (!has_turns_) embed(queue_, model_.precision, token_notes());
  elementwise(queue_, model_.precision.activations(),
              {.input = {memory_.imported, nullptr, model_.facts.input_width},
               .output = output(),
               .rows = rows(),
               .first_column = stage.first_column});
}

void Launcher::enqueue(const fused::Export& stage) const {
  const DeviceValue from = value(stage.input);
  float* to = memory_.exported + std::ptrdiff_t{rows()} * model_.facts.padded_exports(stage.first_column);
  elementwise(queue_, model_.precision.activations(), {from, {to, nullptr, from.width}, rows()});
}

void Launcher::enqueue(const fused::PickRows& stage) const {
  // Norms read the picked rows where they are, and usually nothing else reads them.
  if (!output().exists()) return;
  elementwise(queue_, model_.precision.activations(),
              {value(stage.input), output(), rows(), input<int>(layout_.picked_rows)});
}

void Launcher::enqueue(const fused::Norm& stage) {
  const auto* pick = std::get_if<fused::PickRows>(&plan_.stages[stage.input]);
  const NormParams params{.input = value(pick != nullptr ? pick->input : stage.input).wide,
                          .source_rows = pick != nullptr ? input<int>(layout_.picked_rows) : nullptr,
                          .output = output().narrow,
                          .rows = rows(),
                          .width = output().width,
                          .gain = model_.weights.vector(stage.gain),
                          .bias = model_.weights.vector(stage.bias),
                          .epsilon = stage.epsilon,
                          .subtract_mean = stage.kind == fused::Norm::Kind::kLayer,
                          .wide_output = output().wide,
                          .addend = value(stage.addend).wide,
                          .scale = stage.scale};
  if (stage.is_foldable() && feeds_next_product()) {
    pending_norm_ = params;
  } else {
    norm(queue_, model_.precision.activations(), params);
  }
}

void Launcher::enqueue(const fused::Linear& stage) {
  if (try_encoder_linear(stage)) return;
  using Kind = LinearOutput::Kind;
  const bool is_narrow = gives_only_narrow(plan_.stages[stage_], model_.facts.forms[stage_]);
  multiply(stage.input, stage.weight,
           {.kind = stage.gated ? Kind::kGated
                    : is_narrow ? Kind::kActivated
                                : Kind::kFloat,
            .values = is_narrow ? output().narrow : output().wide,
            .stride = padded(output().width),
            .bias = model_.weights.vector(stage.bias),
            .addend = value(stage.addend).wide,
            .nonlinearity = nonlinearity_of(stage.activation),
            .scale = stage.scale});
}

void Launcher::enqueue(const fused::Elementwise& stage) const {
  elementwise(queue_, model_.precision.activations(),
              {.input = value(stage.input),
               .output = output(),
               .rows = rows(),
               .first_column = stage.first_column,
               .nonlinearity = nonlinearity_of(stage.activation),
               .multiplier = value(stage.multiplier),
               .scale = stage.scale,
               .addend = value(stage.addend),
               .columns = model_.weights.vector(stage.columns),
               .factors = model_.weights.vector(stage.factors)});
}

void Launcher::enqueue(const fused::Heads& stage) const {
  HeadsParams params{value(stage.input), output(), rows(), stage.head_size};
  if (const std::optional<op::Norm>& norm = stage.norm) {
    params.gain = model_.weights.vector(norm->gain);
    params.bias = model_.weights.vector(norm->bias);
    params.epsilon = norm->epsilon;
    params.subtract_mean = norm->kind == op::Norm::Kind::kLayer;
  }
  if (const std::optional<op::Rotary>& rotary = stage.rotary) {
    params.turns = turns_of(rotary->rotation);
    params.rotary_pairs = static_cast<int>(rotary->rotation.frequencies.size());
    params.turn_stride = turn_stride();
    params.adjacent_pairs = rotary->pairing == op::Rotary::Pairing::kAdjacent;
  }
  transform_heads(queue_, model_.precision.activations(), params);
}

void Launcher::convert_output(ValueId stage) const {
  const Forms forms = model_.facts.forms[stage];
  if (!forms.wide || !forms.narrow) return;
  const DeviceValue both = value(stage);
  const DeviceValue wide{both.wide, nullptr, both.width};
  const DeviceValue narrow{nullptr, both.narrow, both.width};
  const Format format = model_.precision.activations();
  if (gives_only_wide(plan_.stages[stage], forms)) elementwise(queue_, format, {wide, narrow, rows(stage)});
  if (gives_only_narrow(plan_.stages[stage], forms)) elementwise(queue_, format, {narrow, wide, rows(stage)});
}

void Launcher::multiply(ValueId from, const Weight& weight, const LinearOutput& to) {
  // Picked rows are always few, whatever their phase.
  const int sliced_rows = plan_.values[stage_].rows == Rows::kPicked ? rows() : shape_.decode_rows;
  const bool follows_lull = std::holds_alternative<fused::DeltaNet>(plan_.stages[stage_ - 1]);
  linear(queue_, model_.precision,
         {value(from).narrow, rows(), {}, to, memory_.slice_sums, memory_.quantised_scratch, follows_lull, sliced_rows},
         model_.weights.parts(weight), pending_norm_ ? &*pending_norm_ : nullptr);
  pending_norm_.reset();
}

/// A product cannot make its own addend.
bool Launcher::feeds_next_product() const {
  if (stage_ + 1 == stage_count()) return false;
  const fused::Stage& next = plan_.stages[stage_ + 1];
  const std::vector<ValueId> inputs = fused::inputs_of(next);
  const bool is_product = std::visit(
      [](const auto& stage) {
        return requires { stage.weight; };
      },
      next);
  return is_product && std::ranges::count(inputs, stage_) == 1 && inputs.front() == stage_;
}

Nonlinearity Launcher::nonlinearity_of(std::optional<Activation> activation) {
  if (!activation) return Nonlinearity::kNone;
  switch (*activation) {
    case Activation::kRelu: return Nonlinearity::kRelu;
    case Activation::kGelu: return Nonlinearity::kGelu;
    case Activation::kGeluTanh: return Nonlinearity::kGeluTanh;
    case Activation::kSigmoid: return Nonlinearity::kSigmoid;
    case Activation::kTanh: return Nonlinearity::kTanh;
    case Activation::kSilu: break;
  }
  return Nonlinearity::kSilu;
}

}  // namespace unspool::cuda
