#pragma once

#include <string>

namespace unspool {

/// What a request's output must follow. decoding/constraint compiles it.
struct ConstraintSource {
  /// From GrammarWriter::finish(). An end token may come exactly where its root is complete.
  std::string grammar;
  /// The request field that errors name.
  std::string field;
};

}  // namespace unspool
