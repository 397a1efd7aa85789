#pragma once

// This folder makes the prompt for completing text at an editor's cursor.
//
// A FimTemplate (fim_template.h) knows a model's markers for fill-in-the-middle, and write_prompt() arranges the text
// around the cursor by it. trimming.h does the same within a budget of tokens, and cuts at places that seldom move as
// the user types (cut_points.h), so that the prefix cache stays of use. healing.h takes back the end of the prompt's
// last word, for the model to write again.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "prompt/fim_template.h"
#include "tokenizer/tokenizer.h"
#include "unspool/request.h"

namespace unspool::text {

/// The ids of suffixes and files that were met so far, by their text and PieceOptions' `continues` and `plain`.
using KnownPieces = std::map<std::tuple<std::string, bool, bool>, Piece>;

/// Tokenizes a piece unless it is known. `known` may be null.
Piece encode_once(const Tokenizer& tokenizer, std::string_view text, const PieceOptions& options, KnownPieces* known);

/// What surrounds a cursor. All of it is valid UTF-8.
struct CursorText {
  std::string_view prefix;
  /// Without one, the prompt ends with the prefix, and the prefix may spell special tokens.
  std::optional<std::string_view> suffix;
  std::span<const ContextFile> files;
  std::string_view filename;
  /// For prompts that share all but the prefix.
  KnownPieces* known = nullptr;
};

struct CursorPrompt {
  std::vector<TokenId> ids;
  /// How many of them come before the cursor, and how many of those belong to the prefix's last word.
  std::size_t cursor = 0;
  std::size_t last_word = 0;
  /// How many tokens were trimmed away. It is estimated for a text that was too long to be worth tokenizing.
  int trimmed = 0;
};

CursorPrompt write_prompt(const Tokenizer& tokenizer, const FimTemplate& layout, const CursorText& text);

}  // namespace unspool::text
