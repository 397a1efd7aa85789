#include "backend/cuda/forward.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/kernels/embed.h"
#include "backend/cuda/kernels/head_norm.h"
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

enum class Keys { kOwn, kSource };

class Forward {
 public:
  Forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape)
      : queue_(queue), model_(model), plan_(model.plan), memory_(model.workspace), shape_(shape), layout_(shape) {}

  void run() {
    if (shape_.beams > 0) follow();
    for (stage_ = 0; stage_ < stage_count(); ++stage_) {
      if (rows() > 0) std::visit([this](const auto& stage) { enqueue(stage); }, plan_.stages[stage_]);
    }
    if (shape_.sampler.picks == 0) return;
    model_.sampler.enqueue(queue_, shape_.sampler,
                           {.logits = memory_.values.back().wide,
                            .input = input<char>(layout_.sampler),
                            .pages = input<int>(layout_.pages),
                            .cached_tokens = model_.cache.tokens,
                            .slots = memory_.slots});
  }

 private:
  void follow() const {
    follow_parents(queue_, {.cache = model_.cache,
                            .beams = input<BeamInput>(layout_.beams),
                            .beam_count = shape_.beams,
                            .slot_tokens = memory_.slots.tokens,
                            .slot_parents = memory_.slots.parents,
                            .slot_scores = memory_.slots.scores,
                            .ancestry = memory_.ancestry,
                            .ancestry_stride = memory_.ancestry_stride,
                            .splits = input<KeySplit>(layout_.self.splits),
                            .pages = input<int>(layout_.pages)});
  }

  void enqueue(const fused::Embed& stage) const {
    embed(queue_, model_.precision,
          {.inputs = input<RowInput>(layout_.rows),
           .rows = rows(),
           .token_slots = memory_.slots.tokens,
           .cached_tokens = model_.cache.tokens,
           .tokens = model_.weights.matrix(stage.tokens),
           .scale = stage.scale,
           .positions = stage.positions ? model_.weights.matrix(*stage.positions) : PackedMatrix{},
           .output = output().wide,
           .narrow_output = output().narrow,
           .frequencies = memory_.frequencies,
           .rotary_pairs = rotary_pairs(),
           .rotary_magnitude = model_.facts.rotation.magnitude,
           .turns = memory_.turns});
  }

  /// The norm that follows reads the picked rows where they are.
  void enqueue(const fused::PickRows& /*stage*/) const {}

  void enqueue(const fused::Norm& stage) {
    const auto* pick = std::get_if<fused::PickRows>(&plan_.stages[stage.input]);
    const NormParams params{.input = memory_.values[pick != nullptr ? pick->input : stage.input].wide,
                            .source_rows = pick != nullptr ? input<int>(layout_.picked_rows) : nullptr,
                            .output = output().narrow,
                            .rows = rows(),
                            .width = plan_.values[stage_].width,
                            .gain = model_.weights.vector(stage.gain),
                            .bias = model_.weights.vector(stage.bias),
                            .epsilon = stage.epsilon,
                            .subtract_mean = stage.kind == fused::Norm::Kind::kLayer,
                            .wide_output = output().wide};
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
              .values = kind == Kind::kFloat ? output().wide : output().narrow,
              .stride = padded(plan_.values[stage_].width),
              .bias = model_.weights.vector(stage.bias),
              .addend = stage.addend ? memory_.values[*stage.addend].wide : nullptr,
              .nonlinearity = nonlinearity_of(stage.activation.value_or(Activation::kRelu))});
  }

  void enqueue(const fused::SelfAttention& stage) {
    AttentionParams attention = attention_of(stage.shape, stage.layer);
    if (stage.locality.window > 0) attention.window = std::min(stage.locality.window, attention.window);
    if (const auto& bias = stage.locality.distance_bias) {
      attention.bias = {model_.weights.vector(*bias), static_cast<int>(bias->rows() / 2)};
    }
    LinearOutput heads = heads_output(attention.heads, attention.cache, stage.bias);
    heads.rotary_pairs = rotary_pairs();
    if (stage.head_norms) {
      project_normed_heads(stage, *stage.head_norms, heads);
    } else {
      multiply(stage.input, stage.weight, heads);
    }
    attend(attention, Keys::kOwn);
  }

  void enqueue(const fused::CacheSource& stage) {
    multiply(stage.input, stage.weight, heads_output(0, model_.cache_layer(stage.layer, stage.shape), stage.bias));
  }

  void enqueue(const fused::CrossAttention& stage) {
    const KvCacheLayer no_keys{nullptr, 0, stage.shape.head_size};
    multiply(stage.input, stage.weight, heads_output(stage.shape.heads, no_keys, stage.bias));
    attend(attention_of(stage.shape, stage.layer), Keys::kSource);
  }

  AttentionParams attention_of(const AttentionShape& shape, int layer) const {
    return {memory_.queries, output().narrow, shape.heads, model_.cache_layer(layer, shape), shape.scale};
  }

  LinearOutput heads_output(int query_heads, const KvCacheLayer& cache, const std::optional<Weight>& bias) const {
    return {.kind = LinearOutput::Kind::kQueriesAndCache,
            .values = memory_.queries,
            .stride = padded(query_heads * cache.head_size),
            .bias = model_.weights.vector(bias),
            .heads = query_heads,
            .cache = cache,
            .inputs = input<RowInput>(layout_.rows),
            .turns = memory_.turns};
  }

  void project_normed_heads(const fused::SelfAttention& stage, const fused::HeadNorms& norms, LinearOutput heads) {
    const float* bias = std::exchange(heads.bias, nullptr);
    const HeadNormParams params{.input = memory_.raw_heads,
                                .rows = rows(),
                                .query_gain = model_.weights.vector(norms.query_gain),
                                .key_gain = model_.weights.vector(norms.key_gain),
                                .epsilon = norms.epsilon,
                                .output = heads};
    multiply(
        stage.input, stage.weight,
        {.kind = LinearOutput::Kind::kFloat, .values = memory_.raw_heads, .stride = params.stride(), .bias = bias});
    normalise_heads(queue_, model_.precision, params);
  }

  void attend(const AttentionParams& attention, Keys keys) const {
    const AttentionCounts& counts = keys == Keys::kOwn ? shape_.self : shape_.cross;
    const PassLayout::Attention& place = keys == Keys::kOwn ? layout_.self : layout_.cross;
    if (shape_.kind != PassKind::kDecode) {
      const bool causal = keys == Keys::kOwn && shape_.kind == PassKind::kPrefill;
      prefill_attention(queue_, model_.precision,
                        {attention, input<QueryTile>(place.tiles), counts.tiles, input<int>(layout_.pages), causal});
      return;
    }
    const PassLimits& limits = model_.passes;
    for (int first = 0; first < counts.splits; first += limits.launch_splits) {
      decode_attention(queue_, model_.precision,
                       {.attention = attention,
                        .splits = input<KeySplit>(place.splits) + first,
                        .split_count = std::min(limits.launch_splits, counts.splits - first),
                        .most_rows = limits.rows_in_split,
                        .most_pages = counts.most_pages,
                        .partial_outputs = memory_.partial_outputs,
                        .partial_weights = memory_.partial_weights,
                        .arrivals = memory_.arrivals});
    }
  }

  void multiply(ValueId from, const Weight& weight, const LinearOutput& to) {
    // Picked rows are always few, whatever their phase.
    const bool whole = shape_.kind != PassKind::kDecode && plan_.values[stage_].rows != Rows::kPicked;
    linear(queue_, model_.precision, whole ? SumOrder::kWhole : SumOrder::kSliced,
           {memory_.values[from].narrow, rows(), model_.weights.matrix(weight), to, memory_.slice_sums,
            memory_.quantised_scratch},
           pending_norm_ ? &*pending_norm_ : nullptr);
    pending_norm_.reset();
  }

  /// A product cannot make its own addend.
  bool feeds_next_product() const {
    if (stage_ + 1 == stage_count()) return false;
    const fused::Stage& next = plan_.stages[stage_ + 1];
    const std::vector<ValueId> inputs = fused::inputs_of(next);
    return !std::holds_alternative<fused::Norm>(next) && !std::holds_alternative<fused::PickRows>(next) &&
           std::ranges::count(inputs, stage_) == 1 && inputs.front() == stage_;
  }

  int rows() const {
    const Rows kind = plan_.values[stage_].rows;
    if (kind == Rows::kPicked) return shape_.sampler.picks;
    return (kind == Rows::kSource) == (shape_.kind == PassKind::kSource) ? shape_.rows : 0;
  }

  int stage_count() const { return static_cast<int>(plan_.stages.size()); }
  int rotary_pairs() const { return static_cast<int>(model_.facts.rotation.frequencies.size()); }
  const Workspace::Value& output() const { return memory_.values[stage_]; }

  template <class T>
  T* input(std::size_t offset) const {
    return reinterpret_cast<T*>(memory_.input + offset);
  }

  const gpu::Queue& queue_;
  const DeviceModel& model_;
  const Plan& plan_;
  const Workspace& memory_;
  PassShape shape_;
  PassLayout layout_;
  ValueId stage_ = 0;
  /// A norm that the next product makes for itself.
  std::optional<NormParams> pending_norm_;
};

}  // namespace

void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape) {
  Forward(queue, model, shape).run();
}

}  // namespace unspool::cuda
