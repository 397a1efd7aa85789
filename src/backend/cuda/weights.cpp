#include "backend/cuda/weights.h"

#include <algorithm>
#include <array>

#include "backend/cuda/kernels/pack.h"
#include "base/arithmetic.h"
#include "base/fail.h"

namespace unspool::cuda {
namespace {

PackParams::Source source_of(DType type) {
  using enum PackParams::Source;
  return type == DType::kF32 ? kF32 : type == DType::kF16 ? kF16 : kBF16;
}

std::size_t row_bytes(const Weight& weight) { return weight.columns() * size_of(weight.type()); }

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

  void send(const Weight& weight, const PackedMatrix& packed, const float* importance, int* overflowed) {
    PackParams params{.matrix = packed,
                      .rows = packed.rows,
                      .source = source_of(weight.type()),
                      .values = on_device_.data(),
                      .source_rows = static_cast<int>(weight.rows()),
                      .source_columns = static_cast<int>(weight.columns()),
                      .overflowed = overflowed,
                      .importance = importance};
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
    weight.read_rows(first_row, rows, weight.type(), on_host_[turn_].data());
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

Weights::Weights(const Plan& plan, std::optional<Quantisation> quantisation) {
  const auto add_projection = [this](const auto& stage, int multiple = kPadding) {
    add_matrix(stage.weight, multiple);
    add_vector(stage.bias, multiple);
  };
  for (const fused::Stage& stage : plan.stages) {
    if (const auto* embed = std::get_if<fused::Embed>(&stage)) {
      add_matrix(embed->tokens);
      if (embed->positions) add_matrix(*embed->positions);
    } else if (const auto* norm = std::get_if<fused::Norm>(&stage)) {
      add_vector(norm->gain);
      add_vector(norm->bias);
    } else if (const auto* linear = std::get_if<fused::Linear>(&stage)) {
      // Two rows make one gated output, and it is the output that must be padded.
      add_projection(*linear, linear->gated ? 2 * kPadding : kPadding);
    } else if (const auto* attention = std::get_if<fused::SelfAttention>(&stage)) {
      add_projection(*attention);
      add_vector(attention->locality.distance_bias);
      if (attention->head_norms) {
        add_vector(attention->head_norms->query_gain);
        add_vector(attention->head_norms->key_gain);
      }
    } else if (const auto* source = std::get_if<fused::CacheSource>(&stage)) {
      add_projection(*source);
    } else if (const auto* cross = std::get_if<fused::CrossAttention>(&stage)) {
      add_projection(*cross);
    }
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

void Weights::add_vector(const std::optional<Weight>& weight, int multiple) {
  if (!weight || !index_.try_emplace(weight->identity(), vectors_.size()).second) return;
  vectors_.push_back({*weight, round_up<std::size_t>(weight->rows() * weight->columns(), multiple), nullptr});
}

void Weights::carve(gpu::Carver& carver, Format format) {
  for (Vector& vector : vectors_) vector.values = carver.take<float>(vector.length);
  for (Matrix& matrix : matrices_) matrix.packed.data = carver.take<char>(matrix.packed.bytes(format));
}

std::size_t Weights::bytes(Format format) {
  gpu::Carver measure;
  carve(measure, format);
  return measure.bytes();
}

void Weights::upload(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision) const {
  for (const Vector& vector : vectors_) {
    std::vector<float> values = vector.weight.to_floats();
    values.resize(vector.length);
    stream.copy(vector.values, values.data(), values.size() * sizeof(float));
    stream.wait();
  }

  constexpr std::size_t kBatchBytes = std::size_t{8} << 20;
  std::size_t buffer_bytes = 0;
  for (const Matrix& matrix : matrices_) {
    const std::size_t row = row_bytes(matrix.weight);
    buffer_bytes = std::max({buffer_bytes, row * kPadding, std::min(kBatchBytes, row * matrix.packed.rows)});
  }
  const gpu::Buffer flags = gpu::Buffer::on_host(matrices_.size() * sizeof(int));
  int* overflowed = flags.as<int>();
  std::fill_n(overflowed, matrices_.size(), 0);
  Uploader uploader(stream, queue, precision, buffer_bytes);
  for (std::size_t i = 0; i < matrices_.size(); ++i) {
    uploader.send(matrices_[i].weight, matrices_[i].packed, vector(matrices_[i].importance), overflowed + i);
  }
  stream.wait();
  for (std::size_t i = 0; i < matrices_.size(); ++i) {
    if (overflowed[i] == 0) continue;
    refuse_param("dtype", "{} has a value too large for {}", matrices_[i].weight.name(),
                 precision.stored == Format::kF16 ? "f16: use dtype bf16" : "bf16");
  }
}

}  // namespace unspool::cuda
