#include "tokenizer/stages/bert_text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "tokenizer/regex/character_set.h"

namespace unspool::text {
namespace {

constexpr char32_t kAsciiCount = 0x80;

/// Calls write(code, output) for each character that is not printable ASCII, and replaces it by what that appends.
template <class Write>
void rewrite_unusual(std::string& text, const Write& write) {
  const auto is_usual = [](char byte) { return byte >= ' ' && byte <= '~'; };
  std::string result;
  std::string_view rest = text;
  for (;;) {
    const std::size_t usual = std::ranges::find_if_not(rest, is_usual) - rest.begin();
    if (usual == rest.size()) break;
    result += rest.substr(0, usual);
    const Character next = first_character(rest.substr(usual));
    write(next.code, result);
    rest.remove_prefix(usual + next.size);
  }
  if (rest.size() < text.size()) text = std::move(result.append(rest));
}

enum class Role : std::uint8_t { kInWord, kSpace, kMark };

Role role_of(char32_t code) {
  if (CharacterSet::space().contains(code)) return Role::kSpace;
  return CharacterSet::punctuation().contains(code) ? Role::kMark : Role::kInWord;
}

const std::array<Role, kAsciiCount>& ascii_roles() {
  static const auto all = [] {
    std::array<Role, kAsciiCount> roles{};
    for (char32_t code = 0; code < kAsciiCount; ++code) roles[code] = role_of(code);
    return roles;
  }();
  return all;
}

}  // namespace

void clean_text(std::string& text) {
  rewrite_unusual(text, [](char32_t code, std::string& output) {
    if (CharacterSet::control().contains(code)) return;
    append_character(output, CharacterSet::space().contains(code) ? U' ' : code);
  });
}

void space_chinese_characters(std::string& text) {
  rewrite_unusual(text, [](char32_t code, std::string& output) {
    const std::string_view space = CharacterSet::chinese().contains(code) ? " " : "";
    append_character(output += space, code);
    output += space;
  });
}

void drop_accents(std::string& text) {
  rewrite_unusual(text, [](char32_t code, std::string& output) {
    if (!CharacterSet::accent().contains(code)) append_character(output, code);
  });
}

void to_lower_case(std::string& text) {
  for (char& byte : text) byte = static_cast<char>(byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte);
  rewrite_unusual(text, [](char32_t code, std::string& output) {
    append_character(output, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    // The only letter whose lower case is two characters.
    if (code == U'\u0130') append_character(output, U'\u0307');
  });
}

void split_bert_words(Words& words) {
  const auto& roles = ascii_roles();
  words.split([&](std::string_view text, const auto& keep) {
    std::size_t begin = 0;
    for (std::size_t at = 0; at < text.size();) {
      const auto [code, size] = first_character(text.substr(at));
      const Role role = code < kAsciiCount ? roles[code] : role_of(code);
      if (role != Role::kInWord) {
        keep({begin, at});
        if (role == Role::kMark) keep({at, at + size});
        begin = at + size;
      }
      at += size;
    }
    keep({begin, text.size()});
  });
}

}  // namespace unspool::text
