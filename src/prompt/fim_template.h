#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

namespace unspool::text {

/// How a model wants to be shown the text around a cursor, to fill in the middle.
struct FimTemplate {
  struct Part {
    enum class Kind { kMarker, kLiteral, kPrefix, kSuffix, kFilename };
    Kind kind = Kind::kLiteral;
    /// Of a literal, or a marker's name.
    std::string text;
    TokenId marker = 0;
  };

  /// The markers of a model that was trained on whole repositories.
  struct Repository {
    TokenId name = 0;
    TokenId separator = 0;
    /// The current file's name follows the prefix marker, as in StarCoder2, and not the separator, as in Qwen.
    bool names_file_in_prefix = false;
  };

  /// Goes by the tokenizer's markers. Unless `layout` is empty it gives the order, such as "<a>{suffix}<b>{prefix}".
  /// Throws InputError, naming fim_template, for a wrong layout.
  static FimTemplate of(const Tokenizer& tokenizer, std::string_view layout = {});

  bool uses_suffix() const;

  /// Just the prefix, for a model without markers.
  std::vector<Part> parts;
  std::optional<Repository> repository;
  /// The marker that asks for the middle.
  std::optional<TokenId> middle;
  /// What ends a middle, besides the model's end token.
  std::vector<TokenId> end_tokens;
  /// All of the tokens above. Some tokenizers do not call them special.
  std::vector<TokenId> markers;
};

}  // namespace unspool::text
