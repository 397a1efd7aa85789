#pragma once

#include <optional>
#include <vector>

#include "backend/reference/interpreter.h"
#include "support/driver.h"

namespace unspool::test {

/// Where two experts nearly tie, a back end that rounds may rightly choose the other one, and every later result of the
/// sequence then differs by any amount. This finds tokens for which that cannot happen, so no comparison is loosened.
class RouterMargins {
 public:
  /// `error` is how far a back end's router logits may lie from the reference's. Logits from a table have none.
  RouterMargins(const Program& program, const BackendOptions& options, DType dtype, float error);

  /// Replaces each token whose experts such an error could change with the next id below `vocabulary` whose it cannot.
  /// Throws where there is none.
  void avoid_near_ties(Script& script, int vocabulary) const;

 private:
  struct Router {
    ValueId logits;
    Routing routing;
    std::vector<float> choice_bias;
  };

  bool is_certain(const Router& router, const reference::Row& logits) const;

  std::vector<Router> routers_;
  std::optional<reference::Interpreter> interpreter_;
  float error_;
};

}  // namespace unspool::test
