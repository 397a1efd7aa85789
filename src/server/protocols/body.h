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
  const OrderedJson* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  bool flag(std::string_view key) const;
  std::optional<int> integer(std::string_view key) const;
  std::optional<double> number(std::string_view key) const;
  /// Empty where absent.
  std::string text(std::string_view key) const;
  std::string required_text(std::string_view key) const;
  bool is_text(std::string_view key) const;
  /// A string, or an array of them.
  std::vector<std::string> texts(std::string_view key) const;
  std::optional<Body> object(std::string_view key) const;
  std::vector<Body> objects(std::string_view key) const;
  /// For the long lists of a conversation. An error gives the item's index.
  std::vector<Body> items(std::string_view key) const;
  /// A string, an array of ids, or an array of at most `most` of either. Never empty.
  std::vector<Prompt> prompts(std::string_view key, int most) const;

  /// This object, with its keys in the order in which they came.
  std::string json() const;
  /// Such as "messages[2].content".
  std::string path_of(std::string_view key) const { return path_ + std::string(key); }
  [[noreturn]] void refuse_type(std::string_view key, std::string_view expected) const;

 private:
  Body(const Body& parent, const OrderedJson& object, std::string path);

  /// Keeps the whole document alive.
  std::shared_ptr<const OrderedJson> object_;
  /// Such as "segments.", or empty.
  std::string path_;
};

}  // namespace unspool::server
