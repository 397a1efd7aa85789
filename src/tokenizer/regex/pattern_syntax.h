#pragma once

#include <string>
#include <string_view>

#include "tokenizer/regex/character_set.h"

namespace unspool::text {

/// Rewrites a pattern from Oniguruma's syntax, which tokenizer files use, to PCRE2's. Classes such as `\s` and `\p{L}`
/// are spelled out as ranges, because the two engines disagree on what they hold. Throws InputError, naming it, for a
/// construct that is not known to mean the same in both.
std::string to_pcre2(std::string_view oniguruma);

/// A PCRE2 pattern for one character of `set`.
std::string to_pcre2(const CharacterSet& set);

}  // namespace unspool::text
