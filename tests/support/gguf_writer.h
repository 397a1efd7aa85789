#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"

namespace unspool::test {

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

/// Writes a GGUF file, and checks nothing.
struct GgufWriter {
  struct Tensor {
    /// As in torch.
    std::vector<std::uint64_t> shape;
    std::uint32_t type = 0;
    std::string data;
  };

  static std::string string(std::string_view text) { return bytes_of<std::uint64_t>(text.size()) + std::string(text); }

  /// Each value is its type and then its content.
  void set(const std::string& key, std::uint32_t type, const std::string& content) {
    keys[key] = bytes_of(type) + content;
  }
  void set(const std::string& key, int value) { set(key, 4, bytes_of(value)); }
  void set(const std::string& key, float value) { set(key, 6, bytes_of(value)); }
  void set(const std::string& key, std::string_view value) { set(key, 8, string(value)); }
  void set_array(const std::string& key, std::uint32_t type, std::uint64_t count, const std::string& content) {
    set(key, 9, bytes_of(type) + bytes_of(count) + content);
  }

  void add_floats(const std::string& name, const std::vector<std::uint64_t>& shape, const std::vector<float>& values) {
    tensors[name] = {shape, 0, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}};
  }

  std::string header() const {
    std::string file =
        "GGUF" + bytes_of(version) + bytes_of<std::uint64_t>(tensors.size()) + bytes_of<std::uint64_t>(keys.size());
    for (const auto& [key, value] : keys) file += string(key) + value;
    std::uint64_t offset = 0;
    for (const auto& [name, tensor] : tensors) {
      file += string(name) + bytes_of(static_cast<std::uint32_t>(tensor.shape.size()));
      for (std::size_t i = tensor.shape.size(); i > 0; --i) file += bytes_of(tensor.shape[i - 1]);
      file += bytes_of(tensor.type) + bytes_of(offset);
      offset += round_up(tensor.data.size(), alignment);
    }
    return file;
  }

  /// Without padding after the last tensor.
  std::string file() const {
    std::string content = header();
    for (const auto& entry : tensors) {
      content.resize(round_up(content.size(), alignment));
      content += entry.second.data;
    }
    return content;
  }

  std::uint32_t version = 3;
  std::size_t alignment = 32;
  std::map<std::string, std::string> keys;
  std::map<std::string, Tensor> tensors;
};

}  // namespace unspool::test
