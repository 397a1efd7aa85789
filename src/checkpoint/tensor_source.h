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
  /// As stored. The last dimension gives a weight's columns, unless it is the only one.
  std::vector<std::int64_t> shape;
  Use use = Use::kMatrix;
  /// Multiplies made-up values, where a trained tensor offsets a factor that the model has or lacks.
  float scale = 1;

  Weight::Layout layout(DType type) const;
  /// For a matrix, the length of the sums that it takes part in.
  std::int64_t inputs() const { return use == Use::kTransposedMatrix ? shape.front() : shape.back(); }
};

/// Where a model's tensors come from.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  /// Whether a tensor of this name is stored. A source that makes up its values stores none.
  virtual bool contains(const std::string& name) const = 0;
  /// Whether a quantiser has packed this matrix or stack. It is then asked for as [outputs, inputs], even where its
  /// floats would be stored transposed.
  virtual bool is_packed(const std::string& /*name*/) const { return false; }
  /// The tensor as stored, a vector as one column. Throws InputError where it is missing or has another shape.
  virtual Weight get(const TensorRequest& request) const = 0;
  /// The tensors along the first dimension, such as a layer's experts. A source that makes up its values is asked for
  /// each in turn, as NAME.0, NAME.1 and so on.
  virtual std::vector<Weight> get_stack(const TensorRequest& request) const;
  /// The transpose of a matrix. A source that stores it so can keep its format.
  virtual Weight get_transposed(const TensorRequest& request) const { return get(request).transposed(); }
};

}  // namespace unspool
