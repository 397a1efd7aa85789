#pragma once

#include <string>

#include "checkpoint/tensor_source.h"

namespace unspool {

/// Makes up any tensor on demand, from its name alone, at a scale that keeps activations and logits near 1.
class RandomTensors final : public TensorSource {
 public:
  explicit RandomTensors(DType type) : type_(type) {}

  bool contains(const std::string& /*name*/) const override { return false; }
  Weight get(const TensorRequest& request) const override;

 private:
  DType type_;
};

}  // namespace unspool
