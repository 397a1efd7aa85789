#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/models/prefix_trie.h"
#include "tokenizer/models/word_model.h"

namespace unspool::text {

/// Cuts each word into the tokens whose scores have the highest sum.
class Unigram final : public WordModel {
 public:
  struct Piece {
    std::string_view text;
    double score = 0;
  };
  struct Settings {
    /// In the order of their ids. Of two with one text, the later is used.
    std::vector<Piece> pieces;
    /// One of the pieces. Without it, text that they do not cover is refused.
    std::optional<TokenId> unknown_id;
    bool byte_fallback = false;
    /// Adds scores as sentencepiece 0.2.3 does, and not in doubles as `tokenizers` does. Rounding settles ties.
    bool single_precision = false;

    static Settings load(Field model);
  };

  explicit Unigram(const Settings& settings);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(const Words& words, std::vector<TokenId>& ids) const override;
  /// The texts of a word's tokens. A run of unknown characters is one.
  std::vector<std::string_view> split(std::string_view word) const;

 private:
  /// The last token of the best cut of a word's first bytes, and the score of that whole cut.
  struct Cut {
    double score = 0;
    std::size_t begin = 0;
    TokenId id = -1;
  };

  /// Fills in the best cut for each number of bytes that ends a character.
  void find_cuts(std::string_view word, std::vector<Cut>& cuts) const;
  /// The cut that ends at `end`, with any unknown tokens before it joined to it if it is one.
  Span last_token(const std::vector<Cut>& cuts, std::size_t end) const;
  double rounded(double score) const { return single_precision_ ? static_cast<float>(score) : score; }
  void append_unknown_reversed(std::string_view text, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  PrefixTrie trie_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  std::optional<TokenId> unknown_id_;
  bool byte_fallback_;
  bool single_precision_;
};

}  // namespace unspool::text
