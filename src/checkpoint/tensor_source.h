#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/weight.h"

namespace unspool {

/// A tensor that a model needs.
struct TensorRequest {
  /// Tells a source that makes up its values what scale they should have.
  enum class Use { kEmbedding, kMatrix, kTransposedMatrix, kGain, kBias };

  std::string name;
  /// As stored: one dimension or two.
  std::vector<std::int64_t> shape;
  Use use = Use::kMatrix;

  Weight::Layout layout(DType type) const { return {name, type, shape.at(0), shape.size() > 1 ? shape[1] : 1}; }
  /// For a matrix, the length of the sums that it takes part in.
  std::int64_t inputs() const { return use == Use::kTransposedMatrix ? shape.front() : shape.back(); }
};

/// Where a model's tensors come from.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// Whether a tensor of this name is stored. A source that makes up its values stores none.
  virtual bool contains(const std::string& name) const = 0;
  /// The tensor as stored, a vector as one column. Throws InputError where it is missing or has another shape.
  virtual Weight get(const TensorRequest& request) const = 0;
};

}  // namespace unspool
