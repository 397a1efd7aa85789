// The interpreter's gated delta net. Its part of a state is each channel's earlier inputs, oldest first, and then each
// value head's matrix.

#include <algorithm>

#include "backend/reference/functions.h"
#include "backend/reference/interpreter.h"

namespace unspool::reference {
namespace {

Row convolve(std::span<const float> inputs, std::span<const float> taps, std::span<float> history) {
  const std::size_t kept = history.size() / inputs.size();
  Row outputs;
  for (std::size_t channel = 0; channel < inputs.size(); ++channel) {
    const std::span<float> earlier = history.subspan(channel * kept, kept);
    Row seen(earlier.begin(), earlier.end());
    seen.push_back(inputs[channel]);
    outputs.push_back(static_cast<float>(activate(Activation::kSilu, dot(seen, taps.subspan(channel * (kept + 1))))));
    std::copy(seen.begin() + 1, seen.end(), earlier.begin());
  }
  return outputs;
}

std::vector<double> unit_vector(std::span<const float> values) {
  const double length = std::sqrt(dot(values, values) + 1e-6);
  std::vector<double> unit(values.begin(), values.end());
  for (double& value : unit) value /= length;
  return unit;
}

}  // namespace

Row Interpreter::evaluate(const op::DeltaNet& op, const Token& token) const {
  const DeltaNetShape& shape = op.shape;
  const std::size_t keys = shape.key_size;
  const std::size_t values = shape.value_size;
  const std::size_t history_floats = op.convolution.rows() * (op.convolution.columns() - 1);
  const std::span<float> state = token.cache->states.at(token.span->state)
                                     .subspan(cache_offsets_.at(&op), history_floats + keys * shape.value_width());
  if (token.position == 0) std::ranges::fill(state, 0.F);

  const std::span<const float> input = token.values[op.input];
  const Row mixed = convolve(input.first(shape.channels()), values_of(op.convolution), state.first(history_floats));
  const std::span<const float> gates = input.subspan(shape.channels());
  const std::span<const float> b = gates.subspan(shape.value_width());
  const std::span<const float> a = b.subspan(shape.value_heads);

  Row output;
  for (int head = 0; head < shape.value_heads; ++head) {
    const std::size_t key_start = head / (shape.value_heads / shape.key_heads) * keys;
    const std::vector<double> q = unit_vector(std::span(mixed).subspan(key_start, keys));
    const std::vector<double> k = unit_vector(std::span(mixed).subspan(shape.key_width() + key_start, keys));
    const std::span<const float> v = std::span(mixed).last(shape.value_width()).subspan(head * values);
    const double step = std::log1p(std::exp(a[head] + element(op.decay_biases, head)));
    const double decay = std::exp(-element(op.decay_rates, head) * step);
    const std::span<float> matrix = state.subspan(history_floats + head * keys * values);

    Row read(values);
    for (std::size_t j = 0; j < values; ++j) {
      double recalled = 0;
      for (std::size_t i = 0; i < keys; ++i) recalled += decay * matrix[i * values + j] * k[i];
      const double delta = sigmoid(b[head]) * (v[j] - recalled);
      double sum = 0;
      for (std::size_t i = 0; i < keys; ++i) {
        float& entry = matrix[i * values + j];
        entry = static_cast<float>(decay * entry + k[i] * delta);
        sum += entry * q[i];
      }
      read[j] = static_cast<float>(sum / std::sqrt(shape.key_size));
    }
    const double deviation = std::sqrt(dot(read, read) / shape.value_size + op.epsilon);
    for (std::size_t j = 0; j < values; ++j) {
      const double gate = activate(op.gate, gates[head * values + j]);
      output.push_back(static_cast<float>(read[j] / deviation * element(op.gain, j) * gate));
    }
  }
  return output;
}

}  // namespace unspool::reference
