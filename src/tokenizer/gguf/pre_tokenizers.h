#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace unspool::text {

/// What a GGUF file's "tokenizer.ggml.pre" stands for: the rules of the tokenizer that the file was made from.
struct NamedPreTokenizer {
  /// In Oniguruma's syntax. Each cuts the words that the one before left.
  std::vector<std::string> patterns;
  /// A word that is in the vocabulary is taken whole.
  bool ignores_merges = false;
  /// These two count where the file does not say.
  bool adds_bos = false;
  bool nfc = false;
  /// Otherwise its tokens are plain text, with "▁" for a space.
  bool is_byte_level = true;
};

/// Null for an unknown name.
const NamedPreTokenizer* find_pre_tokenizer(std::string_view name);

/// For a file from before they had names. Empty where models of this architecture differ.
std::string_view pre_tokenizer_of(std::string_view architecture);

}  // namespace unspool::text
