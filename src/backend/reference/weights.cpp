// How the interpreter reads its weights.

#include <algorithm>
#include <array>

#include "backend/quant/quantiser.h"
#include "backend/reference/interpreter.h"

namespace unspool::reference {
namespace {

/// Each weight becomes its code times its group's scale.
void quantise_row(std::span<float> row, int bits, const std::vector<float>& importance) {
  const std::size_t size = group_size(bits);
  for (std::size_t first = 0; first < row.size(); first += size) {
    const std::span<float> weights = row.subspan(first, std::min(size, row.size() - first));
    std::array<float, group_size(8)> padded{};
    std::ranges::copy(weights, padded.begin());
    const float scale = choose_scale(padded.data(), bits, importance.empty() ? nullptr : &importance[first]);
    for (float& weight : weights) weight = static_cast<float>(code_of(weight, scale, bits)) * scale;
  }
}

void round_row_to_fp8(std::span<float> row) {
  const float scale = fp8_scale_of_row(row.data(), row.size());
  for (float& weight : row) weight = quant::e4m3_value(fp8_code(weight, scale)) * scale;
}

/// Calls matrix(weight) for each of an operation's matrices, and vector(optional weight) for the rest.
template <class Op, class Matrix, class Vector>
void for_each_weight(const Op& op, const Matrix& matrix, const Vector& vector) {
  if constexpr (requires { op.table; }) matrix(op.table);
  if constexpr (requires { op.weight; }) matrix(op.weight);
  if constexpr (requires { op.weights; }) std::ranges::for_each(op.weights, matrix);
  if constexpr (requires { op.gain; }) vector(op.gain);
  if constexpr (requires { op.bias; }) vector(op.bias);
  if constexpr (requires { op.locality; }) {
    vector(op.locality.distance_bias);
    vector(op.locality.sinks);
  }
  if constexpr (requires { op.convolution; }) {
    for (const Weight& each : {op.convolution, op.decay_rates, op.decay_biases}) vector(each);
  }
  if constexpr (requires { op.routing; }) {
    vector(op.routing.expert_scales);
    vector(op.routing.choice_bias);
    for (const auto& [gate, up, down] : op.experts) {
      for (const Projection* each : {&gate, &up, &down}) for_each_weight(*each, matrix, vector);
    }
  }
}

}  // namespace

void Interpreter::load_weights(std::optional<DType> matrix_type, std::optional<Quantisation> quantisation) {
  const Plan plan = quantisation ? fuse(program_) : Plan{};
  const auto load_matrix = [&](const Weight& matrix) {
    const std::optional<quant::WeightFormat> format = kept_format(plan, matrix, quantisation);
    load(matrix, format ? DType::kF32 : matrix_type.value_or(DType::kF32));
    if (!format || matrix.format()) return;
    const int bits = format->description().code.bits;
    const std::span<float> values = weights_.at(matrix.identity());
    const std::optional<Weight> columns = column_importance(plan, matrix);
    const std::vector<float> importance = columns ? columns->to_floats() : std::vector<float>{};
    for (std::int64_t row = 0; row < matrix.rows(); ++row) {
      const std::span<float> own = values.subspan(row * matrix.columns(), matrix.columns());
      format->id == quant::FormatId::kFp8 ? round_row_to_fp8(own) : quantise_row(own, bits, importance);
    }
  };
  const auto load_vector = [&](const std::optional<Weight>& vector) {
    if (vector) load(*vector, DType::kF32);
  };
  for (const Operation& operation : program_.operations) {
    std::visit([&](const auto& op) { for_each_weight(op, load_matrix, load_vector); }, operation);
  }
}

void Interpreter::load(const Weight& weight, DType type) {
  std::vector<float>& values = weights_[weight.identity()];
  values.resize(weight.rows() * weight.columns());
  std::vector<std::byte> rounded(values.size() * size_of(type));
  weight.read_rows(0, weight.rows(), type, rounded.data());
  weight.drop_pages();
  convert(rounded.data(), type, values.data(), DType::kF32, values.size());
}

std::size_t Interpreter::weight_bytes() const {
  std::size_t count = 0;
  for (const auto& [identity, values] : weights_) count += values.size();
  return count * sizeof(float);
}

}  // namespace unspool::reference
