#pragma once

#include <optional>
#include <string_view>

#include "request/grammar/automata/automaton.h"

namespace unspool::grammar {

enum class Match { kWhole, kAnywhere };

/// The strings that an ECMAScript pattern matches. `pattern` is valid UTF-8. Throws Unenforceable.
Automaton pattern_automaton(std::string_view pattern, Match match, Budget& budget);

/// A pattern for the whole of a string in a format of JSON Schema. It may leave out rare forms.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace unspool::grammar
