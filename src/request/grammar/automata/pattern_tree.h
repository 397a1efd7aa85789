#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "request/grammar/automata/automaton.h"

namespace unspool::grammar {

struct PatternNode {
  enum class Kind { kCharacter, kSequence, kEither, kRepeat, kStart, kEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  Characters characters = {};
  std::vector<PatternNode> children = {};
  int least = 0;
  std::optional<int> most = {};
};

/// Gives a kEither of sequences. Throws Unenforceable for what is malformed, not regular, or read in different ways by
/// ECMAScript and Python.
PatternNode parse_pattern(std::string_view pattern);

}  // namespace unspool::grammar
