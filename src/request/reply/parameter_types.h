#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "request/grammar/automata/budget.h"
#include "unspool/chat.h"

namespace unspool {

/// What a parameter's schema allows. A format that writes values without quotes leaves that the only way to type them.
struct ParameterType {
  enum Kind : unsigned {
    kString = 1U << 0,
    kInteger = 1U << 1,
    kFraction = 1U << 2,
    kBoolean = 1U << 3,
    kNull = 1U << 4,
    kArray = 1U << 5,
    kObject = 1U << 6,
    kAny = (1U << 7) - 1,
  };

  /// Without kString where the only strings are `words`.
  unsigned kinds = 0;
  /// The strings of an enum or a const.
  std::vector<std::string> words = {};
  /// It allows both booleans, and no string.
  bool is_any_boolean = false;
};

struct ToolParameters {
  std::map<std::string, ParameterType, std::less<>> declared;

  /// Any value, for one that is not declared.
  const ParameterType& of(std::string_view name) const;
};

/// Reads the schema as the grammar does, so that the two agree. Throws InputError.
ToolParameters parameters_of(const Tool& tool, grammar::Budget& budget);

}  // namespace unspool
