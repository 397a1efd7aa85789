#pragma once

#include <vector>

#include "base/json.h"
#include "request/grammar/automata/automaton.h"

namespace unspool::grammar {

struct NumberBound {
  const OrderedJson* value = nullptr;
  bool is_upper = false;
  bool is_exclusive = false;
};

/// The JSON numbers within the bounds. They have no exponent, and no more digits than a double can tell from a bound.
Automaton numbers_within(const std::vector<NumberBound>& bounds, bool only_integers, Budget& budget);

/// The decimal multiples of a positive number, among strings that are not numbers. Throws Unenforceable.
Automaton multiples_of(const OrderedJson& number, Budget& budget);

}  // namespace unspool::grammar
