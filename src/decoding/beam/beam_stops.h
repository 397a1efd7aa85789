#pragma once

#include <span>
#include <string>
#include <vector>

#include "backend/step.h"
#include "decoding/stop_matcher.h"
#include "tokenizer/tokenizer.h"

namespace unspool {

/// Follows the text of each beam of a search, to find the candidates that complete a stop string.
class BeamStops {
 public:
  /// The text continues `context`. The stop strings outlive this.
  BeamStops(text::Tokenizer tokenizer, std::span<const TokenId> context, std::span<const std::string> stops,
            bool shows_special);

  bool ends(const BeamCandidate& candidate) const { return extend(candidate).matcher.stopped(); }
  /// Moves on to the next step, whose beams continue these candidates.
  void follow(std::span<const BeamCandidate> beams);

 private:
  struct Tail {
    /// What a decoder must see to go on: the tokens of the last piece of text, and those that gave none since.
    std::vector<TokenId> tokens;
    int silent = 0;
    StopMatcher matcher;

    void append(TokenId token, bool gave_text);
  };

  Tail extend(const BeamCandidate& candidate) const;

  text::Tokenizer tokenizer_;
  bool shows_special_;
  std::vector<Tail> tails_;
};

}  // namespace unspool
