#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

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

 private:
  struct Entry {
    std::shared_ptr<const MappedFile> file;
    StoredTensor tensor;
  };
  using Entries = std::map<std::string, Entry>;

  static Entries read_file(const std::filesystem::path& path, std::string_view format);
  static Entries read_shards(const std::filesystem::path& index_file, std::string_view format);

  /// The file that lists the tensors.
  std::filesystem::path listing_;
  Entries tensors_;
};

}  // namespace unspool
