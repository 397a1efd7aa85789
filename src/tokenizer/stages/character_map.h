#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/files/document.h"

namespace unspool::text {

/// SentencePiece's compiled table of replacements: a double-array trie whose leaves point into a pool of strings.
class CharacterMap {
 public:
  /// Reads a Precompiled normaliser.
  static CharacterMap load(Field step);
  /// Nothing where the bytes are damaged. Every link of the trie is checked here, so no search can leave it.
  static std::optional<CharacterMap> parse(std::string_view bytes);

  /// Rewrites valid UTF-8 as `tokenizers` does, which is not quite as SentencePiece does: a short grapheme is replaced
  /// whole by the rule for its shortest prefix, and any other one character by character.
  void operator()(std::string& text) const;

  /// Whether some rule matches more than `size` bytes, or the trie has a loop.
  bool has_rule_longer_than(std::uint8_t size) const;

 private:
  bool is_sound() const;
  /// The replacement for the shortest prefix of `text` that has one.
  std::optional<std::string_view> find(std::string_view text) const;

  std::vector<std::uint32_t> units_;
  /// Each ends with a zero byte.
  std::string replacements_;
};

}  // namespace unspool::text
