#include "decoding/beam/beam_search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/sampling/beams.h"

namespace unspool {
namespace {

/// The tip of an empty beam.
constexpr BeamTree::Node kNoBeam = -1;

}  // namespace

BeamSearch::BeamSearch(const BeamSettings& settings, int max_tokens, std::span<const TokenId> end_tokens)
    : settings_(settings), max_tokens_(max_tokens), end_tokens_(end_tokens), tips_{tree_.root()} {}

bool BeamSearch::advance(std::span<const Choice> choices, const StopTest& stops) {
  ++length_;
  running_.clear();
  const std::vector<BeamCandidate>& candidates = choices.front().candidates;
  for (int rank = 0; rank < std::ssize(candidates) && std::ssize(running_) < settings_.width; ++rank) {
    const BeamCandidate& candidate = candidates[rank];
    const bool ends =
        length_ == max_tokens_ || std::ranges::count(end_tokens_, candidate.token) > 0 || (stops && stops(candidate));
    if (!ends) {
      running_.push_back(candidate);
    } else if (rank < settings_.width) {
      finish(candidate, choices);
    }
  }
  if (!may_improve()) return false;
  seat(choices);
  return true;
}

BeamTree::Node BeamSearch::extend(const BeamCandidate& candidate, std::span<const Choice> choices) {
  return tree_.extend(tips_[candidate.parent],
                      {candidate.token, candidate.logprob, choices[candidate.parent].alternatives});
}

// Of equal scores, the one that finished first stays ahead.
void BeamSearch::finish(const BeamCandidate& candidate, std::span<const Choice> choices) {
  const float score = penalized(candidate.score, length_);
  const auto place = std::ranges::upper_bound(finished_, score, std::greater{}, &Finished::score);
  if (place - finished_.begin() == settings_.width) return;
  finished_.insert(place, {score, extend(candidate, choices)});
  if (std::ssize(finished_) > settings_.width) {
    tree_.release(finished_.back().node);
    finished_.pop_back();
  }
}

void BeamSearch::seat(std::span<const Choice> choices) {
  beams_ = seat_beams(running_, settings_.width);
  history_.insert(history_.end(), beams_.begin(), beams_.end());
  spare_tips_.clear();
  for (const BeamCandidate& beam : beams_) {
    spare_tips_.push_back(beam.score == -std::numeric_limits<float>::infinity() ? kNoBeam : extend(beam, choices));
  }
  tips_.swap(spare_tips_);
  for (const BeamTree::Node tip : spare_tips_) {
    if (tip != kNoBeam) tree_.release(tip);
  }
}

// In fp32, as transformers divides. The clamps keep an extreme length_penalty from giving infinity or NaN.
float BeamSearch::penalized(float score, int length) const {
  using Limits = std::numeric_limits<float>;
  const double divisor = std::clamp<double>(std::pow(length, settings_.length_penalty), Limits::min(), Limits::max());
  return std::clamp(score / static_cast<float>(divisor), Limits::lowest(), Limits::max());
}

bool BeamSearch::may_improve() const {
  if (running_.empty()) return false;
  if (std::ssize(finished_) < settings_.width) return true;
  if (settings_.early_stopping == EarlyStopping::kAtOnce) return false;
  const bool longer_is_better = settings_.early_stopping == EarlyStopping::kNever && settings_.length_penalty > 0;
  const float best = std::ranges::max(running_, {}, &BeamCandidate::score).score;
  return penalized(best, longer_is_better ? max_tokens_ : length_) > finished_.back().score;
}

}  // namespace unspool
