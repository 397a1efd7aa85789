#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::jinja {

struct Token {
  /// kMark is an operator, a bracket, or the start or end of a tag: `{{`, `}}`, `{%` or `%}`.
  enum class Type : uint8_t { kText, kMark, kName, kString, kInteger, kFloat, kEnd };

  Type type = Type::kEnd;
  int line = 0;
  /// A string is without its quotes and escapes.
  std::string text;
};

/// The tokens, of which the last is kEnd. White space goes as under Jinja's `trim_blocks` and `lstrip_blocks`.
/// `line` follows the progress, so that the caller can say where an error is.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace unspool::jinja
