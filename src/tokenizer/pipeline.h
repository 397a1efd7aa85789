#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/models/word_model.h"
#include "tokenizer/stages/added_tokens.h"
#include "tokenizer/stages/decoder.h"
#include "tokenizer/stages/normalizer.h"
#include "tokenizer/stages/post_processor.h"
#include "tokenizer/stages/pre_tokenizer.h"
#include "tokenizer/tokenizer.h"

namespace unspool::text {

/// The stages of a tokenizer, whatever files it came from.
struct Pipeline {
  /// The added tokens that are not looked for in text.
  enum class Unmatched : std::uint8_t { kNone, kSpecial, kAll };

  /// CodeLlama's way to ask for a middle: a text that holds `placeholder` is laid out around it with the markers.
  struct Infilling {
    std::string placeholder;
    std::optional<TokenId> placeholder_id;
    TokenId prefix = 0, suffix = 0, middle = 0;
  };

  /// Reads a tokenizer.json, but for its padding and truncation: transformers applies those only on request.
  static Pipeline load(Field root);

  /// The ids of valid UTF-8, without the post-processor's.
  Piece encode(std::string_view text, const WordModel& side, const PieceOptions& options = {}) const;
  /// Nothing for a special token, or for an id that no token has.
  std::optional<std::string_view> visible_token(TokenId id) const;
  const WordModel& target() const { return target_model ? *target_model : *model; }

  std::unique_ptr<const WordModel> model;
  /// For the text that is generated, where `model` serves prompts only.
  std::unique_ptr<const WordModel> target_model;
  Normalizer normalizer;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
  Unmatched unmatched = Unmatched::kNone;
  std::optional<Infilling> infilling;
  std::optional<TokenId> end_token;
  std::vector<std::pair<std::string, std::string>> named_tokens;
};

}  // namespace unspool::text
