#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace unspool::text {

// The two ways in which vocabularies, which hold text, spell raw bytes.

/// GPT-2's way: appends one visible character for each byte.
void append_byte_level(std::string& text, std::string_view bytes);
/// The bytes that a token spells in GPT-2's way, unless it holds a character that stands for none.
std::optional<std::string> parse_byte_level(std::string_view token);

/// SentencePiece's way: a token of its own, such as "<0x0A>".
std::string byte_fallback_token(unsigned char byte);
std::optional<char> parse_byte_fallback(std::string_view token);

}  // namespace unspool::text
