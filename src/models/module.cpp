#include "models/module.h"

namespace unspool {

Weight map_values(const Weight& weight, const std::function<float(float)>& function) {
  std::vector<float> values = weight.to_floats();
  for (float& value : values) value = function(value);
  return Weight::from_values({weight.name(), DType::kF32, weight.rows(), weight.columns()}, values);
}

Normalization scaled_norm(Normalization norm, float factor) {
  if (factor == 1) return norm;
  const auto scale = [&](float value) { return value * factor; };
  norm.gain = map_values(norm.gain, scale);
  if (norm.bias) norm.bias = map_values(*norm.bias, scale);
  return norm;
}

Weight Module::tensor(TensorRequest request) const {
  request.name = path_ + request.name;
  return tensors_->get(request);
}

std::vector<Weight> Module::stack(TensorRequest request) const {
  request.name = path_ + request.name;
  return tensors_->get_stack(request);
}

Weight Module::embedding(int rows, int width) const {
  return tensors_->get({path_ + "weight", {rows, width}, Use::kEmbedding});
}

Projection Module::linear(const LinearShape& shape) const {
  return {tensors_->get({path_ + "weight", {shape.outputs, shape.inputs}, Use::kMatrix}),
          shape.bias ? std::optional(bias(shape.outputs)) : std::nullopt};
}

Projection Module::conv1d(const LinearShape& shape) const {
  if (is_packed("weight")) return linear({shape.outputs, shape.inputs, true});
  return {tensors_->get_transposed({path_ + "weight", {shape.inputs, shape.outputs}, Use::kTransposedMatrix}),
          bias(shape.outputs)};
}

Weight Module::bias(int width) const { return tensors_->get({path_ + "bias", {width}, Use::kBias}); }

std::optional<Weight> Module::optional_row(std::string_view name, int width) const {
  const std::string path = path_ + std::string(name);
  if (!tensors_->contains(path)) return std::nullopt;
  return tensors_->get({path, {1, width}, Use::kBias}).transposed();
}

Weight Module::gain(int width) const { return tensors_->get({path_ + "weight", {width}, Use::kGain}); }

Normalization Module::rms_norm(int width, float epsilon) const {
  return {op::Norm::Kind::kRms, gain(width), std::nullopt, epsilon};
}

Normalization Module::offset_rms_norm(int width, float epsilon) const {
  const Weight offsets = tensor({"weight", {width}, Use::kBias});
  return {op::Norm::Kind::kRms, map_values(offsets, [](float offset) { return 1 + offset; }), std::nullopt, epsilon};
}

Normalization Module::layer_norm(int width, float epsilon) const {
  return {op::Norm::Kind::kLayer, gain(width), bias(width), epsilon};
}

}  // namespace unspool
