#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/models/merges.h"
#include "tokenizer/models/word_model.h"

namespace unspool::text {

/// Byte-pair encoding: a word starts as one token for each character, and the merges join them.
class Bpe final : public WordModel {
 public:
  struct Settings {
    /// Where the vocabulary lacks it, a character that has no token is dropped.
    std::string_view unknown;
    bool fuse_unknown = false;
    bool byte_fallback = false;
    bool ignore_merges = false;
  };

  explicit Bpe(Field model);
  Bpe(Field tokens, Field merges, const Settings& settings);
  Bpe(Vocabulary vocabulary, Merges merges, const Settings& settings);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(const Words& words, std::vector<TokenId>& ids) const override;

 private:
  class Merger;

  void configure(const Settings& settings);
  void encode_word(std::string_view word, std::vector<TokenId>& ids) const;
  bool has_byte_tokens(std::string_view character) const;

  Vocabulary vocabulary_;
  Merges merges_;
  /// The tokens of the first code points, which cover ASCII and the byte-level alphabet.
  std::array<std::optional<TokenId>, 0x180> character_ids_;
  /// All empty without byte_fallback.
  std::array<std::optional<TokenId>, 256> byte_ids_;
  /// Without it, a character that has no token is dropped.
  std::optional<TokenId> unknown_id_;
  bool fuse_unknown_ = false;
  /// A word that is in the vocabulary is taken whole, whatever the merges would make of it.
  bool ignore_merges_ = false;
};

}  // namespace unspool::text
