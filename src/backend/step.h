#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "unspool/token.h"

namespace unspool {

inline constexpr int kMaxAlternatives = 20;

/// A token's role picks the order of its sums on a GPU, so a token keeps its role when it is computed again.
enum class Role { kPrompt, kGenerated };

/// The rule for choosing a token from one row of logits.
///
/// With temperature 0 it is the largest logit. Otherwise the candidates are those at or above the top_k-th largest
/// logit, and of these, those at or above the logit at which their probability, summed from the top, first reaches
/// top_p. The choice is the candidate with the largest (logit - largest logit) / temperature + gumbel_noise(), which
/// draws it in proportion to its probability. Ties go to the lower id.
struct Sampling {
  float temperature = 0;
  /// 0 is off.
  int top_k = 0;
  float top_p = 1;
  /// From draw_key() in noise.h.
  std::uint64_t key = 0;
};

/// Asks for one Choice from the logits that follow one token. Several picks may name the same token.
struct Pick {
  /// Which of the span's tokens.
  int offset = 0;
  Sampling sampling;
  /// Scores this token instead of choosing one.
  std::optional<TokenId> forced;
  /// How many of the likeliest tokens to report, up to kMaxAlternatives.
  int alternatives = 0;
  /// Where the back end keeps the token for a later Span::first_token_slot. Below Capacity::slots.
  std::optional<int> slot;
};

/// Consecutive tokens of one sequence, all in one role. A step holds at most one span of a sequence.
struct Span {
  Role role = Role::kPrompt;
  /// The position of the first token. All earlier positions are in the cache.
  int position = 0;
  std::vector<TokenId> tokens;
  /// Replaces tokens[0] with the token that an earlier step left in this slot, which the host may not have seen yet. A
  /// slot that a step reads may be written by that same span's picks, but by no other span's.
  std::optional<int> first_token_slot;
  /// The sequence's cache pages in order, as far as the span's last token at least.
  std::vector<int> pages;
  std::vector<Pick> picks;
};

struct PageCopy {
  int from = 0;
  int to = 0;
};

struct Step {
  /// Made first, in order.
  std::vector<PageCopy> copies;
  std::vector<Span> spans;
};

struct Choice {
  /// False where the row held a NaN or +infinity, or no token that could be chosen. The token is then 0.
  bool finite = true;
  TokenId token = 0;
  /// The model's own, over its whole vocabulary, before temperature and filters.
  float logprob = 0;
  /// Likeliest first, ties to the lower id. No more than there are choosable tokens.
  std::vector<TokenLogprob> alternatives;

  bool operator==(const Choice&) const = default;
};

}  // namespace unspool
