#pragma once

// This folder makes the prompt for completing text at an editor's cursor.
//
// A FimTemplate (fim_template.h) knows a model's markers for fill-in-the-middle, and write_prompt() arranges the text
// around the cursor by it. trimming.h does the same within a budget of tokens, and cuts at places that seldom move as
// the user types (cut_points.h), so that the prefix cache stays of use. healing.h takes back the end of the prompt's
// last word, for the model to write again.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "prompt/fim_template.h"
#include "tokenizer/tokenizer.h"
#include "unspool/request.h"

namespace unspool::text {

/// What surrounds a cursor. All of it is valid UTF-8.
struct CursorText {
  std::string_view prefix;
  /// Without one, the prompt ends with the prefix, and the prefix may spell special tokens.
  std::optional<std::string_view> suffix;
  std::span<const ContextFile> files;
  std::string_view filename;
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
