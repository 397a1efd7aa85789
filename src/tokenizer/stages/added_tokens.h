#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/files/document.h"
#include "tokenizer/stages/normalizer.h"
#include "tokenizer/stages/token_matcher.h"
#include "tokenizer/vocabulary.h"

namespace unspool::text {

/// One token as a file describes it. It points into that file's Document.
struct AddedToken {
  struct StatedId {
    TokenId id;
    Field source;
  };

  static AddedToken load(Field entry);
  static std::vector<AddedToken> load_all(std::optional<Field> list);

  std::string_view content;
  /// Without its id.
  MatchRule rule;
  bool special = false;
  /// By default, unless it is special.
  std::optional<bool> normalized;
  /// The source is refused unless the token comes to have this id.
  std::optional<StatedId> stated;
};

/// The file's "added_tokens": texts that are cut out whole before the model sees the rest.
class AddedTokens {
 public:
  struct Token {
    /// What the decoder is given.
    std::string text;
    /// Left out of decoded text.
    bool special = false;
  };

  AddedTokens() = default;
  /// A token that is listed again keeps its id, takes the later flags, and stays special.
  AddedTokens(std::span<const AddedToken> list, const Vocabulary& vocabulary, const Normalizer& normalizer);

  /// For the text as it was given.
  const TokenMatcher& raw() const { return raw_; }
  /// For the stretches between the raw tokens, once they are normalised.
  const TokenMatcher& normalized() const { return normalized_; }

  /// Null where the id is not an added token's.
  const Token* find(TokenId id) const;
  /// By its content in the file.
  std::optional<TokenId> id_of(std::string_view content) const;
  /// One more than the highest id, here or in the vocabulary.
  std::size_t id_count() const { return id_count_; }

 private:
  TokenMatcher raw_;
  TokenMatcher normalized_;
  std::unordered_map<TokenId, Token> tokens_;
  std::unordered_map<std::string, TokenId> ids_;
  std::size_t id_count_ = 0;
};

}  // namespace unspool::text
