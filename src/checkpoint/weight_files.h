#pragma once

#include <filesystem>
#include <string>

#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensor_source.h"

namespace unspool {

/// The tensors of a checkpoint folder: model.safetensors, or else the shards of model.safetensors.index.json.
class WeightFiles final : public TensorSource {
 public:
  /// Maps and checks every file. Throws InputError.
  explicit WeightFiles(const std::filesystem::path& folder);

  bool contains(const std::string& name) const override { return tensors_.contains(name); }
  Weight get(const TensorRequest& request) const override;

 private:
  /// The file that lists the tensors.
  std::filesystem::path listing_;
  TensorTable tensors_;
};

}  // namespace unspool
