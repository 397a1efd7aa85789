#include "tokenizer/stages/character_map.h"

#include <openssl/evp.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/utf8.h"
#include "tokenizer/regex/character_set.h"

namespace unspool::text {
namespace {

constexpr std::size_t kUnitsPerBlock = 256;
constexpr std::size_t kMaxWholeGraphemeBytes = 5;

/// One cell of the double array. A node's child for the byte b lies at base ^ b, and its value at the base itself.
struct TrieUnit {
  std::uint32_t bits = 0;

  bool is_value() const { return (bits >> 31) != 0; }
  std::uint32_t value() const { return bits & 0x7FFFFFFFU; }
  std::uint32_t label() const { return bits & 0x800000FFU; }
  bool has_value() const { return (bits & 0x100U) != 0; }
  std::size_t base(std::size_t index) const { return index ^ ((bits >> 10) << ((bits & 0x200U) != 0 ? 8 : 0)); }
};

std::optional<std::string> decode_base64(std::string_view text) {
  if (text.empty() || text.size() % 4 != 0) return std::nullopt;
  std::string bytes(text.size() / 4 * 3, '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  if (size != std::ssize(bytes)) return std::nullopt;
  bytes.resize(bytes.size() - (text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0));
  return bytes;
}

/// The segmenter of `tokenizers` knows these marks of Unicode 17, which its general categories predate.
bool is_newest_mark(char32_t code) { return (code >= 0x1ACF && code <= 0x1ADD) || (code >= 0x1AE0 && code <= 0x1AEB); }

/// A mark that is newer than the system's utf8proc is given to it as an older one.
utf8proc_int32_t as_known_to_utf8proc(char32_t code) {
  constexpr utf8proc_int32_t kGraveAccent = 0x300;
  const auto same = static_cast<utf8proc_int32_t>(code);
  if (utf8proc_category(same) != UTF8PROC_CATEGORY_CN) return same;
  static const CharacterSet marks = CharacterSet::category("M").value_or(CharacterSet());
  return marks.contains(code) || is_newest_mark(code) ? kGraveAccent : same;
}

/// `text` is not empty.
std::string_view first_grapheme(std::string_view text) {
  if (text.size() > 1 && text[0] != '\r' && ((text[0] | text[1]) & 0x80) == 0) return text.substr(0, 1);
  Character last = first_character(text);
  std::size_t size = last.size;
  for (utf8proc_int32_t state = 0; size < text.size(); size += last.size) {
    const char32_t before = std::exchange(last, first_character(text.substr(size))).code;
    if (utf8proc_grapheme_break_stateful(as_known_to_utf8proc(before), as_known_to_utf8proc(last.code), &state)) break;
  }
  return text.substr(0, size);
}

}  // namespace

CharacterMap CharacterMap::load(Field step) {
  const Field field = step["precompiled_charsmap"];
  const std::optional<std::string> bytes = decode_base64(field.string());
  if (!bytes) field.refuse("must be base64");
  std::optional<CharacterMap> map = parse(*bytes);
  if (!map) field.refuse("is damaged");
  return std::move(*map);
}

std::optional<CharacterMap> CharacterMap::parse(std::string_view bytes) {
  std::uint32_t trie_bytes = 0;
  if (bytes.size() < sizeof trie_bytes) return std::nullopt;
  std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  bytes.remove_prefix(sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes >= bytes.size() || trie_bytes % (kUnitsPerBlock * sizeof(TrieUnit)) != 0) {
    return std::nullopt;
  }
  CharacterMap map;
  map.units_.resize(trie_bytes / sizeof(TrieUnit));
  std::memcpy(map.units_.data(), bytes.data(), trie_bytes);
  map.replacements_ = bytes.substr(trie_bytes);
  if (!map.is_sound()) return std::nullopt;
  return map;
}

bool CharacterMap::is_sound() const {
  if (replacements_.back() != '\0' || valid_prefix_size(replacements_) < replacements_.size()) return false;
  if (TrieUnit{units_[0]}.is_value()) return false;
  for (std::size_t index = 0; index < units_.size(); ++index) {
    const TrieUnit unit{units_[index]};
    if (unit.is_value()) continue;
    if (unit.base(index) >= units_.size()) return false;  // A byte moves it only within its block.
    if (!unit.has_value()) continue;
    const std::size_t begin = TrieUnit{units_[unit.base(index)]}.value();
    if (begin >= replacements_.size() || is_continuation_byte(replacements_[begin])) return false;
  }
  return true;
}

bool CharacterMap::has_rule_longer_than(std::uint8_t size) const {
  // The bases that some text of each length leads to, in turn.
  std::vector<std::uint8_t> reached(units_.size());
  reached[TrieUnit{units_[0]}.base(0)] = 1;
  for (int length = 0; length <= size; ++length) {
    std::vector<std::uint8_t> next(units_.size());
    for (std::size_t index = 0; index < units_.size(); ++index) {
      const TrieUnit unit{units_[index]};
      if (!unit.is_value() && reached[index ^ unit.label()] != 0) next[unit.base(index)] = 1;
    }
    if (std::find(next.begin(), next.end(), 1) == next.end()) return false;
    reached.swap(next);
  }
  return true;
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  std::size_t base = TrieUnit{units_[0]}.base(0);
  for (const unsigned char byte : text) {
    const std::size_t index = base ^ byte;
    const TrieUnit unit{units_[index]};
    if (byte == 0 || unit.label() != byte) break;
    base = unit.base(index);
    if (unit.has_value()) return replacements_.c_str() + TrieUnit{units_[base]}.value();
  }
  return std::nullopt;
}

void CharacterMap::operator()(std::string& text) const {
  std::string result;
  result.reserve(text.size());
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view grapheme = first_grapheme(rest);
    rest.remove_prefix(grapheme.size());
    if (const auto whole = grapheme.size() <= kMaxWholeGraphemeBytes ? find(grapheme) : std::nullopt) {
      result += *whole;
      continue;
    }
    while (!grapheme.empty()) {
      const std::string_view character = grapheme.substr(0, first_character(grapheme).size);
      result += find(character).value_or(character);
      grapheme.remove_prefix(character.size());
    }
  }
  text.swap(result);
}

}  // namespace unspool::text
