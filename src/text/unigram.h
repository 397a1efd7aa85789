#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/prefix_trie.h"
#include "text/word_model.h"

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

    static Settings load(Field model);
  };

  explicit Unigram(const Settings& settings);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(const Words& words, std::vector<TokenId>& ids) const override;

 private:
  /// The last token of the best cut of a word's first bytes, and the score of that whole cut.
  struct Cut {
    double score = 0;
    std::size_t begin = 0;
    TokenId id = -1;
  };

  /// Fills in the best cut for each number of bytes that ends a character.
  void find_cuts(std::string_view word, std::vector<Cut>& cuts) const;
  void append_unknown_reversed(std::string_view text, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  PrefixTrie trie_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  std::optional<TokenId> unknown_id_;
  bool byte_fallback_;
};

}  // namespace unspool::text
