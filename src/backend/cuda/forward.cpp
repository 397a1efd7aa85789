#include "backend/cuda/forward.h"

#include "backend/cuda/kernels/embed.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {
namespace {

Nonlinearity nonlinearity_of(Activation activation) {
  switch (activation) {
    case Activation::kRelu: return Nonlinearity::kRelu;
    case Activation::kGelu: return Nonlinearity::kGelu;
    case Activation::kGeluTanh: return Nonlinearity::kGeluTanh;
    case Activation::kSilu: break;
  }
  return Nonlinearity::kSilu;
}

class Forward {
 public:
  Forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape)
      : queue_(queue), model_(model), plan_(model.plan), memory_(model.workspace), shape_(shape), layout_(shape) {}

  void run() {
    for (stage_ = 0; stage_ < stage_count(); ++stage_) {
      if (rows() > 0) std::visit([this](const auto& stage) { enqueue(stage); }, plan_.stages[stage_]);
    }
    if (shape_.picks == 0) return;
    select_tokens(queue_, {shape_.sampling, shape_.top_k, shape_.top_p, shape_.alternatives},
                  {.logits = value<float>(stage_count() - 1),
                   .vocabulary = model_.facts.vocabulary,
                   .choosable = model_.choosable_tokens,
                   .picks = input<PickInput>(layout_.picks),
                   .pick_count = shape_.picks,
                   .scratch = memory_.select,
                   .token_slots = memory_.token_slots,
                   .results = model_.results});
  }

 private:
  void enqueue(const fused::Embed& stage) const {
    embed(queue_, model_.precision.stored,
          {.inputs = input<RowInput>(layout_.rows),
           .rows = rows(),
           .token_slots = memory_.token_slots,
           .tokens = model_.weights.matrix(stage.tokens),
           .positions = stage.positions ? model_.weights.matrix(*stage.positions) : PackedMatrix{},
           .output = value<float>(stage_),
           .frequencies = memory_.frequencies,
           .rotary_pairs = rotary_pairs(),
           .rotary_magnitude = model_.facts.rotation.magnitude,
           .turns = memory_.turns});
  }

  /// The norm that follows reads the picked rows where they are.
  void enqueue(const fused::PickRows& /*stage*/) const {}

  void enqueue(const fused::Norm& stage) {
    const auto* pick = std::get_if<fused::PickRows>(&plan_.stages[stage.input]);
    const NormParams params{.input = value<float>(pick != nullptr ? pick->input : stage.input),
                            .source_rows = pick != nullptr ? input<int>(layout_.picked_rows) : nullptr,
                            .output = value<void>(stage_),
                            .rows = rows(),
                            .width = plan_.values[stage_].width,
                            .gain = model_.weights.vector(stage.gain),
                            .bias = model_.weights.vector(stage.bias),
                            .epsilon = stage.epsilon,
                            .subtract_mean = stage.kind == fused::Norm::Kind::kLayer};
    if (feeds_next_product()) {
      pending_norm_ = params;
    } else {
      norm(queue_, model_.precision.activations(), params);
    }
  }

  void enqueue(const fused::Linear& stage) {
    using Kind = LinearOutput::Kind;
    const Kind kind = stage.gated ? Kind::kGated : stage.activation ? Kind::kActivated : Kind::kFloat;
    multiply(stage.input, stage.weight,
             {.kind = kind,
              .values = value<void>(stage_),
              .stride = padded(plan_.values[stage_].width),
              .bias = model_.weights.vector(stage.bias),
              .addend = stage.addend ? value<float>(*stage.addend) : nullptr,
              .nonlinearity = nonlinearity_of(stage.activation.value_or(Activation::kRelu))});
  }

  void enqueue(const fused::SelfAttention& stage) {
    const AttentionParams attention{memory_.queries, value<void>(stage_), stage.shape.heads,
                                    model_.cache_layer(layer_++), stage.shape.scale};
    multiply(stage.input, stage.weight,
             {.kind = LinearOutput::Kind::kQueriesAndCache,
              .values = memory_.queries,
              .stride = attention.stride(),
              .bias = model_.weights.vector(stage.bias),
              .heads = attention.heads,
              .cache = attention.cache,
              .inputs = input<RowInput>(layout_.rows),
              .turns = memory_.turns,
              .rotary_pairs = rotary_pairs()});
    if (shape_.role == Role::kPrompt) {
      prompt_attention(queue_, model_.precision,
                       {attention, input<QueryTile>(layout_.tiles), shape_.tiles, input<int>(layout_.pages)});
    } else {
      split_attention(queue_, model_.precision,
                      {attention, input<KeySplit>(layout_.splits), shape_.splits, memory_.partial_outputs,
                       memory_.partial_weights, memory_.arrivals});
    }
  }

  void multiply(ValueId from, const Weight& weight, const LinearOutput& output) {
    // Picked rows are always few, whatever their role.
    const bool whole = shape_.role == Role::kPrompt && plan_.values[stage_].rows == Rows::kTokens;
    linear(queue_, model_.precision, whole ? SumOrder::kWhole : SumOrder::kSliced,
           {value<void>(from), rows(), model_.weights.matrix(weight), output},
           pending_norm_ ? &*pending_norm_ : nullptr);
    pending_norm_.reset();
  }

  bool feeds_next_product() const {
    if (stage_ + 1 == stage_count()) return false;
    const auto* product = std::get_if<fused::Linear>(&plan_.stages[stage_ + 1]);
    const auto* attention = std::get_if<fused::SelfAttention>(&plan_.stages[stage_ + 1]);
    return (product != nullptr && product->input == stage_) || (attention != nullptr && attention->input == stage_);
  }

  int stage_count() const { return static_cast<int>(plan_.stages.size()); }
  int rows() const { return plan_.values[stage_].rows == Rows::kTokens ? shape_.rows : shape_.picks; }
  int rotary_pairs() const { return static_cast<int>(model_.facts.rotation.frequencies.size()); }

  template <class T>
  T* value(ValueId id) const {
    return static_cast<T*>(memory_.values[id]);
  }

  template <class T>
  const T* input(std::size_t offset) const {
    return reinterpret_cast<const T*>(memory_.input + offset);
  }

  const gpu::Queue& queue_;
  const DeviceModel& model_;
  const Plan& plan_;
  const Workspace& memory_;
  PassShape shape_;
  PassLayout layout_;
  ValueId stage_ = 0;
  int layer_ = 0;
  /// A norm that the next product makes for itself.
  std::optional<NormParams> pending_norm_;
};

}  // namespace

void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape) {
  Forward(queue, model, shape).run();
}

}  // namespace unspool::cuda
