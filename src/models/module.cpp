#include "models/module.h"

namespace unspool {

using Use = TensorRequest::Use;

Weight Module::embedding(int rows, int width) const {
  return tensors_->get({path_ + "weight", {rows, width}, Use::kEmbedding});
}

Projection Module::linear(const LinearShape& shape) const {
  return {tensors_->get({path_ + "weight", {shape.outputs, shape.inputs}, Use::kMatrix}),
          shape.bias ? std::optional(bias(shape.outputs)) : std::nullopt};
}

Projection Module::conv1d(const LinearShape& shape) const {
  return {tensors_->get({path_ + "weight", {shape.inputs, shape.outputs}, Use::kTransposedMatrix}).transposed(),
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

Normalization Module::layer_norm(int width, float epsilon) const {
  return {op::Norm::Kind::kLayer, gain(width), bias(width), epsilon};
}

}  // namespace unspool
