#pragma once

#include <optional>

#include "backend/cuda/forward/forward.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {

/// Turns each stage of a plan into the launches of one pass.
class Launcher {
 public:
  Launcher(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape)
      : queue_(queue), model_(model), plan_(model.plan), memory_(model.workspace), shape_(shape), layout_(shape) {}

  void run();
  void sample(const std::uint32_t* late_masks) const;

 private:
  // In forward.cpp.
  void follow() const;
  void enqueue(const fused::Embed& stage);
  /// An embedding's parameters, but for its tables and its output.
  EmbedParams token_notes();
  void enqueue(const fused::Input& stage);
  void enqueue(const fused::Export& stage) const;
  void enqueue(const fused::PickRows& stage) const;
  void enqueue(const fused::Norm& stage);
  void enqueue(const fused::Linear& stage);
  void enqueue(const fused::Elementwise& stage) const;
  void enqueue(const fused::Heads& stage) const;
  /// Makes the form of the output that its readers need and its kernel does not give.
  void convert_output(ValueId stage) const;
  void multiply(ValueId from, const Weight& weight, const LinearOutput& to);
  bool feeds_next_product() const;
  static Nonlinearity nonlinearity_of(std::optional<Activation> activation);

  // In attention_stages.cpp.
  void enqueue(const fused::SelfAttention& stage);
  void enqueue(const fused::CacheSource& stage);
  void enqueue(const fused::CrossAttention& stage);
  void enqueue(const fused::CacheHeads& stage) const;
  void enqueue(const fused::Attend& stage) const;
  void enqueue(const fused::LatentAttention& stage) const;
  void enqueue(const fused::DeltaNet& stage) const;
  Keys own_keys(int layer) const { return model_.cache.is_windowed(layer) ? kWindow : kFull; }
  AttentionParams attention_of(const AttentionShape& shape, int layer, const Locality& locality = {}) const;
  LinearOutput heads_output(int query_heads, const KvCacheLayer& cache, const std::optional<Weight>& bias) const;
  void project_normed_heads(const fused::SelfAttention& stage, const fused::HeadNorms& norms, LinearOutput heads);
  void attend(const AttentionParams& attention, Keys keys) const;

  // In expert_stages.cpp.
  void enqueue(const fused::Experts& stage);
  ExpertsParams experts_of(const fused::Experts& stage) const;
  /// Has the CPU compute the experts that were begun, and sends their result.
  void finish_host_experts();
  void enqueue(const fused::HeadLinear& stage) const;

  // In pooling_stages.cpp.
  void enqueue(const fused::Pool& stage) const;
  void enqueue(const fused::ResidualNorm& stage) const;
  /// False for a product that the encoders' own kernels do not take.
  bool try_encoder_linear(const fused::Linear& stage) const;

  int rows() const { return rows(stage_); }
  int rows(ValueId stage) const {
    const Rows kind = plan_.values[stage].rows;
    if (kind == Rows::kPicked) return shape_.picked_rows();
    return (kind == Rows::kSource) == (shape_.kind == PassKind::kSource) ? shape_.rows : 0;
  }

  int stage_count() const { return static_cast<int>(plan_.stages.size()); }
  int turn_stride() const { return static_cast<int>(model_.facts.rotary_pairs.size()); }
  const float2* turns_of(const Rotation& rotation) const {
    return memory_.turns + model_.facts.first_pair_of(rotation);
  }
  const RowInput* row_inputs(Keys keys = kFull) const {
    return input<RowInput>(keys == kWindow ? layout_.window_rows : layout_.rows);
  }

  DeviceValue value(std::optional<ValueId> id) const { return id ? memory_.values[*id] : DeviceValue{}; }
  const DeviceValue& output() const { return memory_.values[stage_]; }
  const StageScratch& scratch() const { return memory_.scratch[stage_]; }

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
  /// The pass's first embedding makes the rotary angles.
  bool has_turns_ = false;
  /// A norm that the next product makes for itself.
  std::optional<NormParams> pending_norm_;
  /// A stage of experts in host memory that no stage has read yet. The GPU goes on until one does.
  std::optional<ValueId> pending_experts_;
};

}  // namespace unspool::cuda
