#pragma once

#include <cstdint>

namespace unspool {

using TokenId = std::int32_t;

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

}  // namespace unspool
