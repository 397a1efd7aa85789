#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "decoding/beam/beam_tree.h"
#include "request/settings.h"

namespace unspool {

/// Follows the candidates that a back end ranks, and decides as transformers does which sequences finish, and when the
/// search ends.
class BeamSearch {
 public:
  /// Says whether a candidate finishes its sequence, although it is no end token.
  using StopTest = std::function<bool(const BeamCandidate&)>;

  struct Finished {
    float score = 0;
    BeamTree::Node node = 0;
  };

  /// `end_tokens` outlives the search.
  BeamSearch(const BeamSettings& settings, int max_tokens, std::span<const TokenId> end_tokens);

  /// Takes the choices of a step, one for each of its spans. Returns whether the search goes on.
  bool advance(std::span<const Choice> choices, const StopTest& stops = {});

  const BeamSettings& settings() const { return settings_; }
  /// What each beam continues in the next step.
  const std::vector<BeamCandidate>& beams() const { return beams_; }
  /// What beams() was after so many steps, from 1 to length(), for a replay.
  std::vector<BeamCandidate> beams_after(int steps) const {
    const auto end = history_.begin() + std::ptrdiff_t{steps} * settings_.width;
    return {end - settings_.width, end};
  }
  /// How many steps it has taken, and so how many tokens each running beam has.
  int length() const { return length_; }
  /// While the search goes on: the next token that all its results will share, or null.
  const BeamToken* settle() { return tree_.settle(); }

  /// Best first, and no more than there are beams.
  const std::vector<Finished>& finished() const { return finished_; }
  /// Those that settle() has not given.
  std::vector<BeamToken> tokens_of(const Finished& sequence) const { return tree_.path(sequence.node); }

 private:
  BeamTree::Node extend(const BeamCandidate& candidate, std::span<const Choice> choices);
  void finish(const BeamCandidate& candidate, std::span<const Choice> choices);
  void seat(std::span<const Choice> choices);
  float penalized(float score, int length) const;
  bool may_improve() const;

  BeamSettings settings_;
  int max_tokens_;
  std::span<const TokenId> end_tokens_;
  int length_ = 0;
  BeamTree tree_;
  std::vector<Finished> finished_;
  /// The candidates that go on, best first, and the same in the order of the beams that they take.
  std::vector<BeamCandidate> running_, beams_;
  /// The beams after each step.
  std::vector<BeamCandidate> history_;
  /// Each beam's last token. The second is kept for its allocation.
  std::vector<BeamTree::Node> tips_, spare_tips_;
};

}  // namespace unspool
