#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "decoding/speculation/suffix_index.h"
#include "request/settings.h"

namespace unspool {

/// What finished sequences generated. When the newer half is full, the older is forgotten.
class RecentOutputs {
 public:
  static constexpr std::size_t kHalfTokens = 16384;

  void add(std::span<const TokenId> output);
  SuffixIndex::Match find(std::span<const TokenId> query) const;

 private:
  SuffixIndex newer_, older_;
};

/// Guesses how one sequence goes on by n-gram lookup: it finds where its last tokens stood before, and proposes what
/// followed there. Each guess is compared with the tokens that then come, drafted or not, so learning how far to trust
/// them costs the model nothing.
class Drafter {
 public:
  struct Guess {
    std::vector<TokenId> tokens;
    /// For each token, the chance that it and all before it are right.
    std::vector<float> chances;
  };

  /// Takes the sequence's next token.
  void push(TokenId token);
  std::span<const TokenId> output() const { return output_; }

  /// Up to `most` tokens, all below `vocabulary`. Nothing is indexed before the first call.
  const Guess& guess(const Settings& settings, const RecentOutputs& recent, int most, int vocabulary);
  const Guess& last_guess() const { return guess_; }

 private:
  void index_new_tokens(const Settings& settings);

  std::vector<TokenId> output_;
  /// The source, the prompt, and so many tokens of the output.
  SuffixIndex index_;
  std::size_t indexed_ = 0;

  Guess guess_;
  int match_length_ = 0;
  /// How many tokens of the guess have come true.
  int confirmed_ = 0;
  /// Fading sums over the guessed tokens: how many were wrong, and how many would usually be.
  float misses_ = 0;
  float usual_misses_ = 0;
};

}  // namespace unspool
