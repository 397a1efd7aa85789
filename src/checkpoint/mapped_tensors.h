#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/weight.h"
#include "checkpoint/stored_tensor.h"

namespace unspool {

/// A tensor, and the file that it keeps mapped.
struct MappedTensor {
  std::string name;
  std::shared_ptr<const MappedFile> file;
  StoredTensor stored;

  /// Of its first element, unless its storage is compressed.
  FilePlace place() const;
  void check_shape(const std::vector<std::int64_t>& shape) const;
  [[noreturn]] void reject_shape(const std::vector<std::int64_t>& wanted) const;
  /// Throws "FILE: tensor NAME FAULT".
  [[noreturn]] void reject(std::string_view fault) const;
};

/// What a checkpoint folder stores: model.safetensors or else pytorch_model.bin, each whole or in shards.
class MappedTensors {
 public:
  /// Maps and checks every file. Throws InputError.
  explicit MappedTensors(const std::filesystem::path& folder);

  bool are_safetensors() const { return are_safetensors_; }
  bool contains(const std::string& name) const { return tensors_.contains(name); }
  /// For a missing tensor the first gives null, and the second throws InputError.
  const MappedTensor* find(const std::string& name) const;
  const MappedTensor& at(const std::string& name) const;

 private:
  /// The file that lists the tensors.
  std::filesystem::path listing_;
  bool are_safetensors_ = false;
  std::map<std::string, MappedTensor> tensors_;
};

}  // namespace unspool
