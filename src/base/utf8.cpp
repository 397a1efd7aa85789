#include "base/utf8.h"

#include <utf8proc.h>

#include <array>

namespace unspool::text {

void append_character(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

Utf8Sequence first_sequence(std::string_view bytes) {
  using enum Utf8Sequence::Kind;
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {kCharacter, 1};
  if (lead < 0xC2 || lead > 0xF4) return {kInvalid, 1};
  const std::size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The range of the second byte rules out overlong forms, surrogates and codes above U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (std::size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {kUnfinished, i};
    const auto byte = static_cast<unsigned char>(bytes[i]);
    if (byte < low || byte > high) return {kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {kCharacter, size};
}

std::size_t valid_prefix_size(std::string_view bytes) {
  std::size_t size = 0;
  while (size < bytes.size()) {
    if (static_cast<unsigned char>(bytes[size]) < 0x80) {
      ++size;
      continue;
    }
    const Utf8Sequence next = first_sequence(bytes.substr(size));
    if (next.kind != Utf8Sequence::Kind::kCharacter) break;
    size += next.size;
  }
  return size;
}

}  // namespace unspool::text
