#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/gguf/gguf_file.h"

namespace unspool::gguf {

/// The keys of a file's architecture, by their names without that prefix. It notes which were read. A key without a
/// fallback is required, and any problem is an InputError.
class Keys {
 public:
  Keys(const GgufFile& file, std::string_view architecture) : file_(file), prefix_(std::string(architecture) + ".") {}

  bool has(std::string_view name) const { return file_.has(key_of(name)); }
  bool is_array(std::string_view name) const { return file_.is_array(key_of(name)); }

  /// A whole number from 0 to `limit`, or an array that repeats one.
  int count(std::string_view name, std::optional<int> fallback = 0, int limit = kMaxDimension);
  /// The same from 1 up.
  int size(std::string_view name, std::optional<int> fallback = {}, int limit = kMaxDimension);
  /// An array that covers the layers, or one count() for them all.
  std::vector<int> for_each_layer(std::string_view name, int layers, std::optional<int> fallback = {});
  /// Above 0, and within the range of fp32. In GGUF a 0 stands for the fallback.
  double positive(std::string_view name, std::optional<double> fallback = {});
  bool flag(std::string_view name, bool fallback);
  std::string_view text(std::string_view name, std::string_view fallback);
  /// Refuses any other value.
  void expect(std::string_view name, int value, std::string_view reason);

  [[noreturn]] void reject(std::string_view name, std::string_view reason) const { file_.reject(key_of(name), reason); }
  /// Refuses a key that was not read, unless it is 0 or is known not to change the logits.
  void check_all_read() const;

 private:
  std::string key_of(std::string_view name) const { return prefix_ + std::string(name); }
  const std::string& read(std::string_view name) { return *read_.insert(key_of(name)).first; }
  std::vector<int> counts(std::string_view name, std::optional<int> fallback, int limit);

  const GgufFile& file_;
  std::string prefix_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace unspool::gguf
