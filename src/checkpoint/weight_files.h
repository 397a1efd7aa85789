#pragma once

// This folder reads a checkpoint: its config (config.h) and its tensors.
//
// A model asks a TensorSource (tensor_source.h) for each tensor by name and shape. WeightFiles answers from the files,
// and RandomTensors makes up values, for timing a shape. WeightFiles maps each file, and a reader in formats/ describes
// where its tensors lie (stored_tensor.h). The answer is a Weight (base/weight.h), which is a view of the mapped file
// wherever the stored layout allows that. Before any of this, hub/ turns a model's name into a local folder.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensor_source.h"

namespace unspool {

/// The tensors of a checkpoint folder: model.safetensors or else pytorch_model.bin, each whole or in shards.
class WeightFiles final : public TensorSource {
 public:
  /// Maps and checks every file. Throws InputError.
  explicit WeightFiles(const std::filesystem::path& folder);

  bool contains(const std::string& name) const override { return tensors_.contains(name); }
  Weight get(const TensorRequest& request) const override;
  std::vector<Weight> get_stack(const TensorRequest& request) const override;

 private:
  struct Entry {
    std::shared_ptr<const MappedFile> file;
    StoredTensor tensor;
  };
  using Entries = std::map<std::string, Entry>;

  static Entries read_file(const std::filesystem::path& path, std::string_view format);
  static Entries read_shards(const std::filesystem::path& index_file, std::string_view format);

  const Entry& find(const std::string& name) const;
  /// Where a dense tensor of bytes begins.
  FilePlace place_of_bytes(const std::string& name, const std::vector<std::int64_t>& shape) const;
  std::vector<Weight> get_mxfp4_stack(const TensorRequest& request) const;

  /// The file that lists the tensors.
  std::filesystem::path listing_;
  Entries tensors_;
};

}  // namespace unspool
