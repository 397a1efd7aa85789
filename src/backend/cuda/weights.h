#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "backend/cuda/kernels/types.h"
#include "backend/quant/quantisation.h"
#include "program/plan.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// A plan's weights on the device: matrices packed in one format or quantised, and vectors and small tables padded in
/// fp32. Tied weights are kept once.
class Weights {
 public:
  Weights(const Plan& plan, std::optional<Quantisation> quantisation);

  void carve(gpu::Carver& carver, Format format);
  std::size_t bytes(Format format);
  /// Fills the carved memory. Throws InputError where a weight is too large for the format.
  void upload(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision) const;

  PackedMatrix matrix(const Weight& weight) const { return matrices_[index_.at(weight.identity())].packed; }
  const float* vector(const Weight& weight) const { return vectors_[index_.at(weight.identity())].values; }
  const float* vector(const std::optional<Weight>& weight) const { return weight ? vector(*weight) : nullptr; }

 private:
  struct Matrix {
    Weight weight;
    PackedMatrix packed;
    std::optional<Weight> importance{};
  };

  struct Vector {
    Weight weight;
    std::size_t length;
    float* values;
  };

  void add_matrix(const Weight& weight, int row_multiple = kPadding);
  void add_vector(const std::optional<Weight>& weight, int multiple = kPadding);

  std::vector<Matrix> matrices_;
  std::vector<Vector> vectors_;
  std::unordered_map<const void*, std::size_t> index_;
};

}  // namespace unspool::cuda
