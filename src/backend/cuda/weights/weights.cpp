#include "backend/cuda/weights/weights.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "backend/cuda/weights/upload.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cuda {

template <class Stage>
void Weights::add_stage(const Stage& stage) {
  if constexpr (requires { stage.weight; }) {
    // Two rows make one gated output, and it is the output that must be padded.
    int multiple = kPadding;
    if constexpr (requires { stage.gated; }) multiple *= stage.gated ? 2 : 1;
    add_matrix(stage.weight, multiple);
    add_vector(stage.bias, multiple);
  }
  if constexpr (requires { stage.gain; }) add_vector(stage.gain);
  if constexpr (std::is_base_of_v<op::Norm, Stage>) add_vector(stage.bias);
  if constexpr (requires { stage.locality; }) {
    add_vector(stage.locality.distance_bias);
    add_vector(stage.locality.sinks);
  }
  if constexpr (std::is_same_v<Stage, fused::Embed>) {
    add_matrix(stage.tokens);
    if (stage.positions) add_matrix(*stage.positions);
  } else if constexpr (std::is_same_v<Stage, fused::SelfAttention>) {
    if (!stage.head_norms) return;
    add_vector(stage.head_norms->query_gain);
    add_vector(stage.head_norms->key_gain);
    add_vector(stage.head_norms->value_gain);
  } else if constexpr (std::is_same_v<Stage, fused::Elementwise>) {
    add_vector(stage.columns);
    add_vector(stage.factors);
  } else if constexpr (std::is_same_v<Stage, fused::Heads>) {
    if (stage.norm) add_stage(*stage.norm);
  } else if constexpr (std::is_same_v<Stage, fused::HeadLinear>) {
    std::vector<Projection> heads;
    for (const Weight& weight : stage.weights) heads.push_back({weight});
    add_stack(stage.weights.front(), std::move(heads));
  } else if constexpr (std::is_same_v<Stage, fused::Experts>) {
    add_stack(stage.gate_up.front().weight, stage.gate_up, 2 * kPadding).in_host = stage.in_host;
    add_stack(stage.down.front().weight, stage.down).in_host = stage.in_host;
    add_vector(stage.routing.expert_scales);
    add_vector(stage.routing.choice_bias);
  } else if constexpr (std::is_same_v<Stage, fused::DeltaNet>) {
    add_vector(stage.decay_rates);
    add_vector(stage.decay_biases);
    if (!index_.try_emplace(stage.convolution.identity(), vectors_.size()).second) return;
    vectors_.push_back({stage.convolution, static_cast<std::size_t>(stage.convolution.rows()) * kDeltaTaps, nullptr,
                        kDeltaTaps - static_cast<int>(stage.convolution.columns())});
  }
}

Weights::Weights(const Plan& plan, std::optional<Quantisation> quantisation) {
  for (const fused::Stage& stage : plan.stages) std::visit([this](const auto& each) { add_stage(each); }, stage);
  const auto layout_of = [&](const Weight& part) {
    const std::optional<quant::WeightFormat> format = kept_format(plan, part, quantisation);
    return format ? TileLayout(*format) : TileLayout();
  };
  for (Stack& stack : stacks_) stack.packed.all.tiles = layout_of(stack.parts.front().weight);
  for (Matrix& matrix : matrices_) {
    for (int i = 0; i < matrix.packed.count; ++i) matrix.packed.at[i].tiles = layout_of(matrix.parts[i]);
    const Weight& first = matrix.parts.front();
    if (matrix.packed.at[0].is_quantised() && !first.format()) matrix.importance = column_importance(plan, first);
    add_vector(matrix.importance);
  }
}

void Weights::add_matrix(const Weight& weight, int row_multiple) {
  if (!index_.try_emplace(weight.identity(), matrices_.size()).second) return;
  Matrix& matrix = matrices_.emplace_back(Matrix{weight.parts(), {.count = 0}});
  for (const Weight& part : matrix.parts) {
    const int rows = round_up(static_cast<int>(part.rows()), row_multiple);
    if (matrix.packed.count == kMostParts || (rows != part.rows() && &part != &matrix.parts.back())) {
      fail("the formats of {} cannot share a product", weight.name());
    }
    matrix.packed.at[matrix.packed.count++] = {nullptr, rows, padded(static_cast<int>(part.columns()))};
  }
}

Weights::Stack& Weights::add_stack(const Weight& first, std::vector<Projection> parts, int row_multiple) {
  stack_index_[&first] = stacks_.size();
  const int rows_each = round_up(static_cast<int>(first.rows()), row_multiple);
  if (std::ssize(parts) > std::numeric_limits<int>::max() / rows_each) {
    refuse("the CUDA back end cannot hold {} weights of {} rows in one layer", parts.size(), first.rows());
  }
  const PackedMatrix all{nullptr, rows_each * static_cast<int>(parts.size()),
                         padded(static_cast<int>(first.columns()))};
  return stacks_.emplace_back(Stack{std::move(parts), {all, rows_each, nullptr}});
}

void Weights::add_vector(const std::optional<Weight>& weight, int multiple) {
  if (!weight || !index_.try_emplace(weight->identity(), vectors_.size()).second) return;
  vectors_.push_back({*weight, round_up<std::size_t>(weight->rows() * weight->columns(), multiple), nullptr});
}

void Weights::carve(gpu::Carver& carver, Format format) {
  for (Vector& vector : vectors_) vector.values = carver.take<float>(vector.length);
  for (Matrix& matrix : matrices_) {
    for (PackedMatrix& part : std::span(matrix.packed.at, matrix.packed.count)) {
      part.data = carver.take<char>(part.allocated_bytes(format));
    }
  }
  std::int64_t fetched_bytes = 0;
  for (const Stack& stack : stacks_) {
    if (stack.in_host) fetched_bytes = std::max(fetched_bytes, stack.packed.all.allocated_bytes(format));
  }
  char* fetched = fetched_bytes > 0 ? carver.take<char>(fetched_bytes) : nullptr;
  prefetch_bytes_ = fetched_bytes / 4;
  if (fetched_bytes > 0) prefetch_room_ = carver.take<char>(prefetch_bytes_);
  for (Stack& stack : stacks_) {
    stack.packed.all.data = stack.in_host ? fetched : carver.take<char>(stack.packed.all.allocated_bytes(format));
    if (stack.parts.front().bias) stack.packed.bias = stack.biases = carver.take<float>(stack.packed.all.rows);
  }
}

std::size_t Weights::bytes(Format format) {
  gpu::Carver measure;
  carve(measure, format);
  return measure.bytes();
}

void Weights::upload_vectors(const gpu::Stream& stream) const {
  const auto send = [&](float* to, const std::vector<float>& values) {
    stream.copy(to, values.data(), values.size() * sizeof(float));
    stream.wait();
  };
  for (const Vector& vector : vectors_) {
    const std::vector<float> stored = vector.weight.to_floats();
    const std::size_t columns = vector.weight.columns();
    std::vector<float> values(vector.length);
    for (std::size_t i = 0; i < stored.size(); ++i) values[i + (i / columns + 1) * vector.leading_zeros] = stored[i];
    send(vector.values, values);
  }
  for (const Stack& stack : stacks_) {
    if (stack.biases == nullptr) continue;
    std::vector<float> values(stack.packed.all.rows);
    for (std::size_t i = 0; i < stack.parts.size(); ++i) {
      if (const std::optional<Weight>& bias = stack.parts[i].bias) {
        bias->read_rows(0, bias->rows(), DType::kF32, &values[i * stack.packed.rows_each]);
      }
    }
    send(stack.biases, values);
  }
}

void Weights::upload(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision) const {
  upload_vectors(stream);
  std::vector<Upload> uploads;
  uploads.reserve(matrices_.size());
  for (const Matrix& matrix : matrices_) {
    for (int i = 0; i < matrix.packed.count; ++i) {
      uploads.push_back({&matrix.parts[i], matrix.packed.at[i], vector(matrix.importance)});
    }
  }
  for (const Stack& stack : stacks_) {
    if (stack.in_host) continue;
    PackedMatrix packed = stack.packed.all;
    packed.rows = stack.packed.rows_each;
    for (const Projection& part : stack.parts) {
      uploads.push_back({&part.weight, packed});
      packed.data = static_cast<char*>(packed.data) + packed.bytes(precision.stored);
    }
  }
  upload_matrices(stream, queue, precision, uploads);
}

}  // namespace unspool::cuda
