#pragma once

#include <optional>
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

/// What a request does to each row of logits before a token is chosen, in the order of the fields and in fp32. A row's
/// history is its sequence up to the picked token, without a source. A back end keeps each token's id with its cache
/// page, so the history follows forks, beams and shared prefixes.
struct Rules {
  /// Added. No token stands twice.
  std::vector<TokenBias> biases;
  /// Divides the positive and multiplies the negative value of each token in the history.
  float repetition_penalty = 1;
  /// A token that stands `count` > 0 times after the prompt loses count * frequency_penalty + presence_penalty.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// Bans each token that would repeat an n-gram of the history. 0 is off.
  int no_repeat_ngram_size = 0;
  /// Bans the last token of a word where the history ends with the rest of it. No word is empty.
  std::vector<std::vector<TokenId>> bad_words;
  /// Bans `end_tokens` while the history is shorter than this.
  int min_length = 0;
  std::vector<TokenId> end_tokens;

  /// top_p becomes max(top_p * top_p_decay^count, min(top_p_min, top_p)), where count is the number of tokens after the
  /// prompt and after the last `top_p_reset` token.
  float top_p_decay = 1;
  float top_p_min = 0;
  std::optional<TokenId> top_p_reset;

  /// How much of the history is the prompt, or a decoder's start token.
  int prompt_length = 0;
};

}  // namespace unspool
