#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/models/word_model.h"

namespace unspool::text {

/// Cuts each word into the longest token that it starts with, and then the rest in the same way.
class WordPiece final : public WordModel {
 public:
  struct Settings {
    /// Stands for a whole word of which any part has no token, or that is too long.
    std::string_view unknown = "[UNK]";
    /// Begins each token that does not begin a word.
    std::string_view prefix = "##";
    int longest_word = 100;

    static Settings load(Field model);
  };

  /// `tokens` maps texts to ids, or is the lines of vocab.txt.
  WordPiece(Field tokens, const Settings& settings);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(const Words& words, std::vector<TokenId>& ids) const override;

 private:
  /// Whether the tokens cover the word.
  bool append_pieces(std::string_view word, std::vector<TokenId>& ids) const;

  Vocabulary vocabulary_;
  /// The tokens that have the prefix, without it and under the same ids.
  Vocabulary endings_;
  TokenId unknown_id_ = 0;
  int longest_word_;
  std::size_t longest_token_ = 0;
};

}  // namespace unspool::text
