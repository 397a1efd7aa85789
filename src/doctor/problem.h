#pragma once

#include <string>

namespace unspool::doctor {

struct Problem {
  /// The value is the exit status that it causes.
  enum class Severity { kWarning = 0, kError = 1, kBadInput = 2 };

  Severity severity = Severity::kWarning;
  /// A stable name for scripts, such as "no_code".
  std::string kind;
  std::string what;
  std::string fix;
};

}  // namespace unspool::doctor
