#include "tokenizer/stages/byte_tokens.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cstdint>

#include "base/utf8.h"

namespace unspool::text {
namespace {

// A visible Latin-1 character stands for itself. The other 68 bytes take the codes from 256 up, in order.
constexpr auto kCodeOfByte = [] {
  std::array<std::uint16_t, 256> codes{};
  std::uint16_t spare = 256;
  for (std::uint16_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    codes[byte] = visible ? byte : spare++;
  }
  return codes;
}();

constexpr auto kByteOfCode = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0; byte < 256; ++byte) bytes[kCodeOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void append_byte_level(std::string& text, std::string_view bytes) {
  for (const unsigned char byte : bytes) {
    const unsigned code = kCodeOfByte[byte];
    if (code < 0x80) {
      text += static_cast<char>(code);
    } else {
      text += static_cast<char>(0xC0U | (code >> 6));
      text += static_cast<char>(0x80U | (code & 0x3FU));
    }
  }
}

std::optional<std::string> parse_byte_level(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const Character next = first_character(token);
    if (next.code >= kByteOfCode.size() || kByteOfCode[next.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[next.code]);
    token.remove_prefix(next.size);
  }
  return bytes;
}

std::string byte_fallback_token(unsigned char byte) { return fmt::format("<0x{:02X}>", unsigned{byte}); }

std::optional<char> parse_byte_fallback(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace unspool::text
