#pragma once

// This folder reads GGUF, the format of llama.cpp. GgufFile is the container: keys, and where each tensor lies.
// gguf_types.h turns a tensor into a Weight, and models/gguf makes a Model of a file.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/weight.h"

namespace unspool {

struct GgufType;

/// Whether a model's path means a GGUF file: it is no folder, and is a file or ends in .gguf. So a file of any name,
/// such as a blob of Ollama's, is judged by its content.
bool is_gguf_path(const std::filesystem::path& path);

/// A key's value as it lies in the file. Only GgufFile reads it.
struct GgufValue {
  enum class Type : std::uint32_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

  /// For an array, that of its elements.
  Type type = Type::kU8;
  bool is_array = false;
  std::uint64_t count = 1;
  std::string_view bytes;

  /// Not for strings.
  std::size_t element_bytes() const;
};

struct GgufTensor {
  /// As in torch, the length of a row comes last.
  std::vector<std::int64_t> shape;
  /// See gguf_types.h.
  const GgufType* type = nullptr;
  FilePart data;
};

/// The keys and tensors of a file, or of all the parts of a split one. Strings are views of the mapped file, which
/// live as long as this does, and need not be valid UTF-8.
///
/// A missing key gives nothing. A key of the wrong type is an InputError that names the file, the key and the value.
class GgufFile {
 public:
  /// Takes any part of a split file. Checks all but the tensors' numbers, and throws InputError.
  explicit GgufFile(const std::filesystem::path& path);

  /// The keys alone, from the start of a file that is still being fetched. It also checks the tensors' types, and gives
  /// nothing where the file ends before their list does.
  static std::optional<GgufFile> read_head(const std::filesystem::path& path);

  /// The path of the file or of its first part, for messages.
  const std::string& origin() const { return origin_; }

  bool has(std::string_view key) const { return values_.contains(key); }
  bool is_array(std::string_view key) const;
  /// Whether number() would give one.
  bool is_number(std::string_view key) const;
  /// The length of an array. 1 for any other value, and 0 for a missing key.
  std::size_t length(std::string_view key) const;
  std::vector<std::string_view> keys() const;

  std::optional<std::string_view> text(std::string_view key) const;
  /// Of any width. A bool counts as 0 or 1.
  std::optional<std::int64_t> integer(std::string_view key) const;
  /// A float or an integer.
  std::optional<double> number(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;

  /// Arrays, which are empty for a missing key.
  std::vector<std::string_view> texts(std::string_view key) const;
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<float> numbers(std::string_view key) const;

  /// Throws "FILE: KEY is VALUE, but REASON", where the value may be "missing".
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;

  const std::map<std::string_view, GgufTensor>& tensors() const { return tensors_; }

 private:
  GgufFile() = default;
  /// One file, whatever it says of other parts.
  static GgufFile read_part(const std::filesystem::path& path, bool is_head = false);
  void join_parts(const std::filesystem::path& path);

  /// Null for a missing key. Throws where `as_array` or `accepts` does not fit, saying that it must be `expected`.
  const GgufValue* find(std::string_view key, bool as_array, bool (*accepts)(GgufValue::Type),
                        std::string_view expected) const;

  std::string origin_;
  std::vector<std::shared_ptr<const MappedFile>> files_;
  std::map<std::string_view, GgufValue> values_;
  std::map<std::string_view, GgufTensor> tensors_;
};

}  // namespace unspool
