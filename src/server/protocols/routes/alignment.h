#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace unspool::server {

/// Finds where each token begins in a text that may still be growing. The text is not just the tokens' bytes joined: a
/// character may span tokens, stray bytes become U+FFFD, a tokenizer may drop a space or normalise, and a stop string
/// is cut off. The places never go back, and do not depend on the pieces in which the text arrived.
class Aligner {
 public:
  /// The byte of `text` at which the character starts that the next token begins in. Nothing, until more text has come
  /// or it is `complete`, where the text does not show this token yet.
  std::optional<std::size_t> place(std::string_view token, std::string_view text, bool complete);

 private:
  std::size_t at_ = 0;
  /// The bytes of an unfinished character.
  std::string held_;
};

/// How many of the bytes that a healed completion's tokens start with lie before the cursor, at the end of `typed`.
std::size_t retyped_bytes(std::string_view typed, std::string_view tokens, std::string_view text);

/// `text` is UTF-8.
std::ptrdiff_t count_characters(std::string_view text);

}  // namespace unspool::server
