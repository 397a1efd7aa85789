#pragma once

#include <vector>

#include "unspool/token.h"

namespace unspool::text {

/// The ids that go around two texts which a model reads as one.
struct PairFrame {
  std::vector<TokenId> before;
  std::vector<TokenId> between;
  std::vector<TokenId> after;
  /// Whether the second text and what follows it have the token type 1.
  bool types_second = false;
};

}  // namespace unspool::text
