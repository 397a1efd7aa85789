#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/tensor_source.h"
#include "program/builder.h"

namespace unspool {

struct LinearShape {
  int outputs = 0;
  int inputs = 0;
  bool bias = false;
};

/// A function of each value of a small weight, in f32.
Weight map_values(const Weight& weight, const std::function<float(float)>& function);
/// The norm times a factor, which then costs no work.
Normalization scaled_norm(Normalization norm, float factor);

/// A node in a checkpoint's tree of names, such as "model.layers.3.mlp", read as the torch module that saved it.
class Module {
 public:
  /// The root of the tree.
  explicit Module(const TensorSource& tensors) : tensors_(&tensors) {}

  Module operator[](std::string_view child) const { return {*tensors_, path_ + std::string(child) + "."}; }
  Module operator[](int child) const { return (*this)[std::to_string(child)]; }

  bool has(std::string_view name) const { return tensors_->contains(path_ + std::string(name)); }
  bool has_weight() const { return has("weight"); }
  /// As in TensorSource.
  bool is_packed(std::string_view name) const { return tensors_->is_packed(path_ + std::string(name)); }

  /// Any tensor of this module, by its own name.
  Weight tensor(TensorRequest request) const;
  /// The tensors along its first dimension.
  std::vector<Weight> stack(TensorRequest request) const;

  Weight embedding(int rows, int width) const;
  Projection linear(const LinearShape& shape) const;
  /// GPT-2's linear layer, whose weight is stored as [inputs, outputs] unless it is packed.
  Projection conv1d(const LinearShape& shape) const;
  Weight bias(int width) const;
  /// A bias that is stored under its own name as one row, and that a checkpoint may leave out.
  std::optional<Weight> optional_row(std::string_view name, int width) const;
  Normalization rms_norm(int width, float epsilon) const;
  /// An RMS norm that multiplies by 1 + weight.
  Normalization offset_rms_norm(int width, float epsilon) const;
  Normalization layer_norm(int width, float epsilon) const;

 private:
  using Use = TensorRequest::Use;

  Module(const TensorSource& tensors, std::string path) : tensors_(&tensors), path_(std::move(path)) {}
  Weight gain(int width) const;

  const TensorSource* tensors_;
  std::string path_;
};

}  // namespace unspool
