#include "decoding/beam/beam_stops.h"

#include <utility>

namespace unspool {

BeamStops::BeamStops(text::Tokenizer tokenizer, std::span<const TokenId> context, std::span<const std::string> stops)
    : tokenizer_(std::move(tokenizer)), tails_{{.matcher = StopMatcher(stops)}} {
  text::StreamDecoder decoder(tokenizer_);
  for (const TokenId token : context) tails_.front().append(token, !decoder.push(token).empty());
}

void BeamStops::Tail::append(TokenId token, bool gave_text) {
  tokens.push_back(token);
  ++silent;
  if (gave_text) tokens.erase(tokens.begin(), tokens.end() - std::exchange(silent, 0));
}

void BeamStops::follow(std::span<const BeamCandidate> lanes) {
  std::vector<Tail> next;
  next.reserve(lanes.size());
  for (const BeamCandidate& lane : lanes) {
    // After the first step, a lane without a beam names a parent that never ran.
    next.push_back(lane.parent < std::ssize(tails_) ? extend(lane) : tails_.front());
  }
  tails_ = std::move(next);
}

BeamStops::Tail BeamStops::extend(const BeamCandidate& candidate) const {
  Tail tail = tails_[candidate.parent];
  const std::string piece = text::StreamDecoder(tokenizer_, tail.tokens).push(candidate.token);
  tail.matcher.push(piece);
  tail.append(candidate.token, !piece.empty());
  return tail;
}

}  // namespace unspool
