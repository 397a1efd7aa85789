#pragma once

#include <string>

#include "checkpoint/quantised/module_schemes.h"
#include "checkpoint/tensor_source.h"

namespace unspool {

/// Makes up any tensor on demand, from its name alone, at a scale that keeps activations and logits near 1. A matrix
/// has the format that it would have in a checkpoint with this quantisation.
class RandomTensors final : public TensorSource {
 public:
  explicit RandomTensors(DType type, const QuantisationConfig& quantisation = {})
      : type_(type), quantised_type_(quantisation.type), method_(quantisation.method), schemes_(quantisation) {}

  bool contains(const std::string& /*name*/) const override { return false; }
  bool is_packed(const std::string& name) const override;
  Weight get(const TensorRequest& request) const override;

 private:
  Weight quantised(const TensorRequest& request, const Scheme& scheme, const RandomFill& fill) const;

  DType type_;
  DType quantised_type_;
  QuantMethod method_;
  ModuleSchemes schemes_;
};

}  // namespace unspool
