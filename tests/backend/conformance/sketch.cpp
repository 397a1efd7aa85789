#include "backend/conformance/sketch.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/sampling/noise.h"

namespace unspool::test {

// The values are stored, so that no back end may substitute its own.
Weight Sketch::matrix(int rows, int columns, float deviation) {
  const Weight::Layout layout{"matrix", model_.dtype, rows, columns};
  const RandomFill fill{random_bits(model_.seed, ++weights_), 0, deviation * std::sqrt(3.F)};
  return Weight::from_values(layout, Weight::random(layout, fill).to_floats());
}

Weight Sketch::vector(int size, float centre, float spread) {
  const Weight::Layout layout{"vector", model_.dtype, size, 1};
  const RandomFill fill{random_bits(model_.seed, ++weights_), centre, spread};
  return Weight::from_values(layout, Weight::random(layout, fill).to_floats());
}

Projection Sketch::projection(int outputs, int inputs, bool has_bias) {
  return {matrix(outputs, inputs, 1 / std::sqrt(static_cast<float>(inputs))),
          has_bias ? std::optional(vector(outputs, 0, 0.5F)) : std::nullopt};
}

Normalization Sketch::normalization(int size, op::Norm::Kind kind) {
  return {kind, vector(size, 1, 0.5F),
          kind == op::Norm::Kind::kLayer ? std::optional(vector(size, 0, 0.5F)) : std::nullopt, 1e-3F};
}

RotaryEmbedding Sketch::rotation(int head_size, int pairs, op::Rotary::Pairing pairing, float base) {
  RotaryEmbedding embedding{head_size, pairing};
  for (int i = 0; i < pairs; ++i) {
    embedding.rotation.frequencies.push_back(std::pow(base, -static_cast<float>(i) / static_cast<float>(pairs)));
  }
  return embedding;
}

ValueId Sketch::tokens(Rows rows) {
  std::vector<float> values = matrix(model_.vocabulary, hidden(), 1).to_floats();
  if (model_.poisoned_token) {
    std::fill_n(values.begin() + std::ptrdiff_t{*model_.poisoned_token} * hidden(), hidden(),
                std::numeric_limits<float>::quiet_NaN());
  }
  return embed_tokens(Weight::from_values({"tokens", model_.dtype, model_.vocabulary, hidden()}, values), rows);
}

ValueId Sketch::add_branch(ValueId residual, ValueId branch, int width) {
  return add(residual, linear(branch, projection(hidden(), width)));
}

ValueId Sketch::apart(ValueId value) {
  activate(value, Activation::kRelu);
  return value;
}

ValueId Sketch::add_attention(ValueId residual, const AttentionShape& shape, const Locality& locality,
                              const std::optional<RotaryEmbedding>& embedding) {
  const ValueId input = normed(residual);
  const auto rotated = [&](int heads) {
    const ValueId projected = project(input, heads * shape.head_size);
    return embedding ? rotary(projected, *embedding) : projected;
  };
  const ValueId query = rotated(shape.heads);
  const ValueId key = rotated(shape.kv_heads);
  const ValueId value = project(input, shape.kv_heads * shape.head_size);
  return add_branch(residual, attention(query, key, value, shape, locality), shape.heads * shape.head_size);
}

ValueId Sketch::add_delta_net(ValueId residual, const DeltaNetShape& shape, int taps, Activation gate) {
  // The decays are slow, so that a wrong state shows for many tokens.
  const ValueId output = delta_net({.input = project(normed(residual), shape.input_width()),
                                    .shape = shape,
                                    .convolution = matrix(shape.channels(), taps, 0.7F),
                                    .decay_rates = vector(shape.value_heads, 0.1F, 0.09F),
                                    .decay_biases = vector(shape.value_heads, 0, 1),
                                    .gain = vector(shape.value_size, 1, 0.5F),
                                    .epsilon = 1e-3F,
                                    .gate = gate});
  return add_branch(residual, output, shape.value_width());
}

ValueId Sketch::logits(ValueId residual) {
  const ValueId input = normed(pick_rows(residual));
  return linear(input, {matrix(model_.vocabulary, hidden(), 2 / std::sqrt(static_cast<float>(hidden())))});
}

Program Sketch::end(ValueId logits, int short_context) const {
  Program program = finish(logits, {.max_context = model_.context, .fits_f16 = true, .short_context = short_context});
  // Widened weights would make it f32.
  program.stored_type = model_.dtype;
  return program;
}

Program layered_program(const TinyModel& model, const std::vector<SketchLayer>& layers) {
  Sketch sketch(model);
  ValueId x = sketch.tokens();
  for (const SketchLayer& layer : layers) {
    x = layer.delta_net ? sketch.add_delta_net(x, *layer.delta_net, layer.taps, layer.gate)
                        : sketch.add_attention(x, kSmallAttention, {layer.window},
                                               Sketch::rotation(8, 4, op::Rotary::Pairing::kHalves));
  }
  return sketch.end(sketch.logits(x));
}

}  // namespace unspool::test
