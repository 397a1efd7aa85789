#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "unspool/request.h"

namespace unspool::server {

/// An object in a request's body. A null counts as absent, and a field that nobody asks for is ignored. A value of the
/// wrong type throws an InputError that names its whole path.
class Body {
 public:
  /// Throws InputError unless `json` is an object, within the limit on nesting.
  explicit Body(std::string_view json);

  /// Null where absent.
  const Json* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool flag(std::string_view key) const;
  std::optional<int> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  /// Empty where absent.
  std::string text(std::string_view key) const;
  /// A string, or an array of them.
  std::vector<std::string> texts(std::string_view key) const;
  std::optional<Body> object(std::string_view key) const;
  std::vector<Body> objects(std::string_view key) const;
  /// A string, an array of ids, or an array of at most `most` of either. Never empty.
  std::vector<Prompt> prompts(std::string_view key, int most) const;

 private:
  Body(const Body& parent, const Json& object, std::string path);

  [[noreturn]] void refuse_type(std::string_view key, std::string_view expected) const;

  /// Keeps the whole document alive.
  std::shared_ptr<const Json> object_;
  /// Such as "segments.", or empty.
  std::string path_;
};

}  // namespace unspool::server
