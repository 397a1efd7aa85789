#include "backend/cuda/weights.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend/cuda/kernels/delta_net/delta_net.h"
#include "backend/cuda/kernels/pack.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

PackParams::Source source_of(const Weight& weight) {
  using enum PackParams::Source;
  if (weight.is_mxfp4()) return kMxfp4;
  return weight.type() == DType::kF32 ? kF32 : weight.type() == DType::kF16 ? kF16 : kBF16;
}

std::size_t row_bytes(const Weight& weight) {
  static_assert(sizeof(Mxfp4Block) == 17, "pack.cu reads blocks as bytes");
  if (weight.is_mxfp4()) return weight.columns() / Mxfp4Block::kValues * sizeof(Mxfp4Block);
  return weight.columns() * size_of(weight.type());
}

/// A weight, and the device memory that it fills.
struct Upload {
  const Weight& weight;
  PackedMatrix packed;
  const float* importance = nullptr;
  bool to_mxfp4 = false;
};

/// Sends rows in their stored format, and converts them on the device. The host fills one buffer while the other
/// travels.
class Uploader {
 public:
  Uploader(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision, std::size_t buffer_bytes)
      : stream_(stream),
        queue_(queue),
        precision_(precision),
        on_host_{gpu::Buffer::on_host(buffer_bytes), gpu::Buffer::on_host(buffer_bytes)},
        on_device_(gpu::Buffer::on_device(buffer_bytes)) {}

  void send(const Upload& upload, int* overflowed) {
    const auto& [weight, packed, importance, to_mxfp4] = upload;
    PackParams params{.matrix = packed,
                      .rows = packed.rows,
                      .source = source_of(weight),
                      .values = on_device_.data(),
                      .source_rows = static_cast<int>(weight.rows()),
                      .source_columns = static_cast<int>(weight.columns()),
                      .overflowed = overflowed,
                      .importance = importance,
                      .to_mxfp4 = to_mxfp4};
    if (const auto fill = weight.random_fill()) {
      params.source = PackParams::Source::kRandom;
      params.seed = fill->seed;
      params.centre = fill->centre;
      params.spread = fill->spread;
      return pack(queue_, precision_, params);
    }
    const auto batch = static_cast<int>(on_device_.size() / row_bytes(weight)) / kPadding * kPadding;
    for (; params.first_row < packed.rows; params.first_row += batch) {
      params.rows = std::min(batch, packed.rows - params.first_row);
      params.source_rows = std::clamp(static_cast<int>(weight.rows()) - params.first_row, 0, batch);
      if (params.source_rows > 0) stage(weight, params.first_row, params.source_rows);
      pack(queue_, precision_, params);
    }
  }

 private:
  void stage(const Weight& weight, int first_row, int rows) {
    turn_ ^= 1;
    sent_[turn_].wait();
    if (weight.is_mxfp4()) {
      weight.read_blocks(first_row, rows, on_host_[turn_].as<Mxfp4Block>());
    } else {
      weight.read_rows(first_row, rows, weight.type(), on_host_[turn_].data());
    }
    weight.drop_pages();
    stream_.copy(on_device_.data(), on_host_[turn_].data(), rows * row_bytes(weight));
    sent_[turn_].record(stream_);
  }

  const gpu::Stream& stream_;
  const gpu::Queue& queue_;
  Precision precision_;
  std::array<gpu::Buffer, 2> on_host_;
  gpu::Buffer on_device_;
  std::array<gpu::Event, 2> sent_;
  std::size_t turn_ = 0;
};

}  // namespace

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
    add_stack(stage.gate_up.front().weight, stage.gate_up, 2 * kPadding);
    add_stack(stage.down.front().weight, stage.down);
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
  for (Stack& stack : stacks_) {
    stack.packed.all.bits = stack.packed.mxfp4 ? 4 : code_bits(plan, stack.parts.front().weight, quantisation);
  }
  for (Matrix& matrix : matrices_) {
    matrix.packed.bits = code_bits(plan, matrix.weight, quantisation);
    if (matrix.packed.bits != 0) matrix.importance = column_importance(plan, matrix.weight);
    add_vector(matrix.importance);
  }
}

void Weights::add_matrix(const Weight& weight, int row_multiple) {
  if (!index_.try_emplace(weight.identity(), matrices_.size()).second) return;
  const int rows = round_up(static_cast<int>(weight.rows()), row_multiple);
  matrices_.push_back({weight, {nullptr, rows, padded(static_cast<int>(weight.columns()))}});
}

void Weights::add_stack(const Weight& first, std::vector<Projection> parts, int row_multiple) {
  stack_index_[&first] = stacks_.size();
  const int rows_each = round_up(static_cast<int>(first.rows()), row_multiple);
  if (std::ssize(parts) > std::numeric_limits<int>::max() / rows_each) {
    refuse("the CUDA back end cannot hold {} weights of {} rows in one layer", parts.size(), first.rows());
  }
  const PackedMatrix all{nullptr, rows_each * static_cast<int>(parts.size()),
                         padded(static_cast<int>(first.columns()))};
  const bool mxfp4 = std::ranges::all_of(parts, [](const Projection& part) { return part.weight.is_mxfp4(); });
  stacks_.push_back({std::move(parts), {all, rows_each, mxfp4, nullptr}});
}

void Weights::add_vector(const std::optional<Weight>& weight, int multiple) {
  if (!weight || !index_.try_emplace(weight->identity(), vectors_.size()).second) return;
  vectors_.push_back({*weight, round_up<std::size_t>(weight->rows() * weight->columns(), multiple), nullptr});
}

void Weights::carve(gpu::Carver& carver, Format format) {
  for (Vector& vector : vectors_) vector.values = carver.take<float>(vector.length);
  for (Matrix& matrix : matrices_) matrix.packed.data = carver.take<char>(matrix.packed.bytes(format));
  for (Stack& stack : stacks_) {
    stack.packed.all.data = carver.take<char>(stack.packed.all.bytes(format));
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
  for (const Matrix& matrix : matrices_) uploads.push_back({matrix.weight, matrix.packed, vector(matrix.importance)});
  for (const Stack& stack : stacks_) {
    PackedMatrix packed = stack.packed.all;
    packed.rows = stack.packed.rows_each;
    for (const Projection& part : stack.parts) {
      uploads.push_back({part.weight, packed, nullptr, stack.packed.mxfp4});
      packed.data = static_cast<char*>(packed.data) + packed.bytes(precision.stored);
    }
  }

  constexpr std::size_t kBatchBytes = std::size_t{8} << 20;
  std::size_t buffer_bytes = 0;
  for (const Upload& each : uploads) {
    const std::size_t row = row_bytes(each.weight);
    buffer_bytes = std::max({buffer_bytes, row * kPadding, std::min(kBatchBytes, row * each.packed.rows)});
  }
  const gpu::Buffer flags = gpu::Buffer::on_host(uploads.size() * sizeof(int));
  int* overflowed = flags.as<int>();
  std::fill_n(overflowed, uploads.size(), 0);
  Uploader uploader(stream, queue, precision, buffer_bytes);
  for (std::size_t i = 0; i < uploads.size(); ++i) uploader.send(uploads[i], overflowed + i);
  stream.wait();
  for (std::size_t i = 0; i < uploads.size(); ++i) {
    if (overflowed[i] == 0) continue;
    refuse_param("dtype", "{} has a value too large for {}", uploads[i].weight.name(),
                 precision.stored == Format::kF16 ? "f16: use dtype bf16" : "bf16");
  }
}

}  // namespace unspool::cuda
