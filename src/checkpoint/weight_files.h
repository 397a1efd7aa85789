#pragma once

// This folder reads a checkpoint: its config (config.h) and its tensors.
//
// A model asks a TensorSource (tensor_source.h) for each tensor by name and shape. WeightFiles answers from the files,
// and RandomTensors makes up values, for timing a shape. WeightFiles maps each file, and a reader in formats/ describes
// where its tensors lie (stored_tensor.h). The answer is a Weight (base/weight.h), which is a view of the mapped file
// wherever the stored layout allows that. quantised/ makes one of the several tensors that hold a quantised matrix.
// Before any of this, hub/ turns a model's name into a local folder.

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/mapped_tensors.h"
#include "checkpoint/quantised/quantisation_config.h"
#include "checkpoint/tensor_source.h"

namespace unspool {

/// The weights of a checkpoint folder, in floats or quantised as its config declares.
class WeightFiles final : public TensorSource {
 public:
  /// Maps and checks every file. Throws InputError.
  explicit WeightFiles(const std::filesystem::path& folder, QuantisationConfig quantisation = {});

  bool contains(const std::string& name) const override;
  bool is_packed(const std::string& name) const override;
  Weight get(const TensorRequest& request) const override;
  std::vector<Weight> get_stack(const TensorRequest& request) const override;

 private:
  MappedTensors tensors_;
  QuantisationConfig quantisation_;
};

}  // namespace unspool
