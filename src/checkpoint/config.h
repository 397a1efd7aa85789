#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/json.h"

namespace unspool {

/// The largest size that a config may give to any dimension.
inline constexpr int kMaxDimension = 1 << 24;

/// One JSON object of a checkpoint: config.json, a shard index or a weight file's header. A key set to null counts as
/// missing. A missing key takes the fallback, and any other problem is an InputError that names the file, the key and
/// the value.
class Config {
 public:
  static Config read(const std::filesystem::path& file);
  static Config parse(std::string_view text, std::string origin);

  /// The file's name, for messages.
  const std::string& origin() const { return origin_; }
  const Json& json() const { return *object_; }

  bool has(std::string_view key) const;
  /// Whether the key is there and is null, for the few settings where that differs from leaving it out.
  bool is_null(std::string_view key) const;
  /// A whole number from 1 to `limit`.
  int size(std::string_view key, std::optional<int> fallback = {}, int limit = kMaxDimension) const;
  /// A whole number from 0 up.
  int count(std::string_view key, int fallback) const;
  /// A number from 0 up that is finite in fp32.
  double number(std::string_view key, std::optional<double> fallback = {}) const;
  /// As number(), but above 0.
  double positive(std::string_view key, std::optional<double> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  /// A list of whole numbers from 0 up.
  std::vector<std::int64_t> counts(std::string_view key) const;
  /// A list of numbers above 0.
  std::vector<float> factors(std::string_view key) const;
  /// Empty where the key is missing.
  std::vector<std::string> texts(std::string_view key) const;
  /// An empty object where the key is missing.
  Config section(std::string_view key) const;
  std::vector<std::string> keys() const;

  /// A copy in which the key has this value.
  Config with(std::string_view key, const Json& value) const;
  /// A copy that takes its missing keys from another object.
  Config with_defaults(const Config& defaults) const;

  /// The format that the config declares for its weights, or f32.
  DType declared_type() const;

  /// Throws "FILE: KEY is VALUE, but REASON".
  [[noreturn]] void reject(std::string_view key, std::string_view reason) const;

 private:
  Config(std::shared_ptr<const Json> object, std::string origin, std::string prefix);
  const Json* find(std::string_view key) const;
  const Json& require(std::string_view key) const;

  std::shared_ptr<const Json> object_;
  std::string origin_;
  /// The keys that lead to this object, such as "rope_scaling.".
  std::string prefix_;
};

}  // namespace unspool
