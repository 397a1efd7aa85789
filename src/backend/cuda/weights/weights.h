#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/cuda/kernels/types.h"
#include "backend/quant/quantisation.h"
#include "program/plan.h"
#include "unspool/gpu/runtime/memory.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// A plan's weights on the device: matrices packed as floats of one type or each in its quantised format, and vectors
/// and small tables padded in fp32. Tied weights are kept once. The stacks of experts in host memory all share the room
/// for one, into which they are fetched.
class Weights {
 public:
  Weights(const Plan& plan, std::optional<Quantisation> quantisation);

  void carve(gpu::Carver& carver, Format format);
  std::size_t bytes(Format format);
  /// Fills the carved memory. Throws InputError where a weight is too large for the format.
  void upload(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision) const;

  const PackedParts& parts(const Weight& weight) const { return matrices_[index_.at(weight.identity())].packed; }
  /// For a weight of one part.
  const PackedMatrix& matrix(const Weight& weight) const { return parts(weight).at[0]; }
  /// By the plan's own first weight of the stack, and not a copy of it.
  const PackedStack& stack(const Weight& first) const { return stacks_[stack_index_.at(&first)].packed; }
  /// Room for a copy of a part of a stack in host memory, as it lies there.
  std::span<char> prefetch_room() const { return {prefetch_room_, prefetch_bytes_}; }
  const float* vector(const Weight& weight) const { return vectors_[index_.at(weight.identity())].values; }
  const float* vector(const std::optional<Weight>& weight) const { return weight ? vector(*weight) : nullptr; }

 private:
  struct Matrix {
    std::vector<Weight> parts;
    PackedParts packed;
    std::optional<Weight> importance{};
  };

  struct Vector {
    Weight weight;
    std::size_t length;
    float* values;
    /// Each row starts with so many zeros.
    int leading_zeros = 0;
  };

  struct Stack {
    std::vector<Projection> parts;
    PackedStack packed;
    float* biases = nullptr;
    bool in_host = false;
  };

  template <class Stage>
  void add_stage(const Stage& stage);
  Stack& add_stack(const Weight& first, std::vector<Projection> parts, int row_multiple = kPadding);
  void upload_vectors(const gpu::Stream& stream) const;

  void add_matrix(const Weight& weight, int row_multiple = kPadding);
  void add_vector(const std::optional<Weight>& weight, int multiple = kPadding);

  std::vector<Matrix> matrices_;
  std::vector<Vector> vectors_;
  std::vector<Stack> stacks_;
  char* prefetch_room_ = nullptr;
  std::size_t prefetch_bytes_ = 0;
  std::unordered_map<const void*, std::size_t> index_;
  std::unordered_map<const Weight*, std::size_t> stack_index_;
};

}  // namespace unspool::cuda
