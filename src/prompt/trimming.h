#pragma once

#include <optional>

#include "prompt/cursor_prompt.h"

namespace unspool::text {

struct TokenBudget {
  int whole = 0;
  std::optional<int> suffix;
};

/// As write_prompt(), within the budget. The files go first, least important first. Then the prefix and the
/// suffix keep what is nearest the cursor, about three parts to one, and either takes what the other does not need.
/// The work depends on the budget, not on the length of the text. Throws InputError where not even the markers fit.
CursorPrompt write_trimmed_prompt(const Tokenizer& tokenizer, const FimTemplate& layout, const CursorText& text,
                                  const TokenBudget& budget);

}  // namespace unspool::text
