#pragma once

// Steps through UTF-8. utf8proc_iterate() does not serve here: it cannot tell an unfinished character from an invalid
// one or say how many bytes to replace, and the tokenizer needs its step for each character to be inlined.

#include <cstddef>
#include <string>
#include <string_view>

namespace unspool::text {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

/// The bytes [begin, end) of some text.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;

  bool empty() const { return begin == end; }
  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

struct Character {
  char32_t code = 0;
  std::size_t size = 0;
};

/// Whether the byte is the second or a later one of its character.
constexpr bool is_continuation_byte(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

/// The first character of `text`, which is valid UTF-8 and not empty.
inline Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7FU >> size);
  for (std::size_t i = 1; i < size; ++i) code = (code << 6) | (static_cast<unsigned char>(text[i]) & 0x3FU);
  return {code, size};
}

/// The last character of `text`, which is valid UTF-8 and not empty.
inline Character last_character(std::string_view text) {
  std::size_t begin = text.size() - 1;
  while (is_continuation_byte(text[begin])) --begin;
  return first_character(text.substr(begin));
}

void append_character(std::string& text, char32_t code);

/// What some bytes begin with: a character, the start of one that more bytes could finish, or neither.
struct Utf8Sequence {
  enum class Kind { kCharacter, kUnfinished, kInvalid };
  Kind kind = Kind::kCharacter;
  /// Where invalid, the "maximal subpart" of the Unicode standard, which one U+FFFD stands for.
  std::size_t size = 0;
};

/// `bytes` is not empty.
Utf8Sequence first_sequence(std::string_view bytes);

/// How many of the leading bytes are whole, valid characters.
std::size_t valid_prefix_size(std::string_view bytes);

}  // namespace unspool::text
