#pragma once

#include <filesystem>
#include <optional>

#include "tokenizer/files/sentencepiece_file.h"
#include "tokenizer/models/unigram.h"

namespace unspool::text {

/// One side of a Marian tokenizer. SentencePiece normalises and cuts the text, and a vocabulary numbers the pieces.
class MarianModel final : public WordModel {
 public:
  /// `tokens` maps texts to ids, and must hold `unknown`.
  MarianModel(const std::filesystem::path& pieces, Field tokens, std::string_view unknown);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void encode(const Words& words, std::vector<TokenId>& ids) const override;
  std::optional<std::string_view> visible_text(TokenId id) const override;

  bool has_byte_pieces() const;

 private:
  SentencePieceFile file_;
  /// Cuts the library's normalised text again, where the model is a plain unigram one. The library's releases round
  /// differently, and so settle ties differently, as in a row of dots. This gives the same ids with all of them.
  std::optional<Unigram> recutter_;
  Vocabulary vocabulary_;
  TokenId unknown_id_ = 0;
};

}  // namespace unspool::text
