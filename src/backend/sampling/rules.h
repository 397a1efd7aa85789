#pragma once

#include <vector>

#include "unspool/token.h"

namespace unspool {

inline constexpr int kMaxBiases = 1024;
/// Of all of a request's bad words together.
inline constexpr int kMaxBadWordTokens = 4096;
inline constexpr int kMaxEndTokens = 64;

struct TokenBias {
  TokenId token = 0;
  float bias = 0;
};

/// The lists that change each row of logits before a token is chosen: biases before the penalties of SamplingParams,
/// and bans after them. A row's history is its sequence up to the picked token, without a source. A back end keeps each
/// token's id with its page of the KV cache, so the history follows forks, beams and shared prefixes.
struct Rules {
  /// Added. No token stands twice.
  std::vector<TokenBias> biases;
  /// Bans the last token of a word where the history ends with the rest of it. No word is empty.
  std::vector<std::vector<TokenId>> bad_words;
  /// Bans `end_tokens` while the history is shorter than this.
  int min_length = 0;
  std::vector<TokenId> end_tokens;
};

}  // namespace unspool
