#pragma once

#include <functional>
#include <vector>

#include "support/beam_driver.h"

namespace unspool::test {

/// Holds a search to one that knows no cache, and that weighs every token after every beam.
struct NaiveSearch {
  /// The logits that follow a whole sequence.
  std::function<std::vector<float>(const std::vector<TokenId>&)> logits;
  float tolerance = 0;
  /// 0 is all.
  int choosable_tokens = 0;

  /// Near ties may fall either way, so each step goes on from the trace's own beams.
  void expect_agreement(const Search& search, const Trace& trace) const;
};

}  // namespace unspool::test
