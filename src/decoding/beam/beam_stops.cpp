#include "decoding/beam/beam_stops.h"

#include <utility>

namespace unspool {

BeamStops::BeamStops(text::Tokenizer tokenizer, std::span<const TokenId> context, std::span<const std::string> stops,
                     bool shows_special)
    : tokenizer_(std::move(tokenizer)), shows_special_(shows_special), tails_{{.matcher = StopMatcher(stops)}} {
  text::StreamDecoder decoder(tokenizer_, {}, shows_special_);
  for (const TokenId token : context) tails_.front().append(token, !decoder.push(token).empty());
}

void BeamStops::Tail::append(TokenId token, bool gave_text) {
  tokens.push_back(token);
  ++silent;
  if (gave_text) tokens.erase(tokens.begin(), tokens.end() - std::exchange(silent, 0));
}

void BeamStops::follow(std::span<const BeamCandidate> beams) {
  std::vector<Tail> next;
  next.reserve(beams.size());
  for (const BeamCandidate& beam : beams) {
    // After the first step, an empty beam names a parent that never ran.
    next.push_back(beam.parent < std::ssize(tails_) ? extend(beam) : tails_.front());
  }
  tails_ = std::move(next);
}

BeamStops::Tail BeamStops::extend(const BeamCandidate& candidate) const {
  Tail tail = tails_[candidate.parent];
  const std::string piece = text::StreamDecoder(tokenizer_, tail.tokens, shows_special_).push(candidate.token);
  push_token(tail.matcher, tokenizer_, candidate.token, piece);
  tail.append(candidate.token, !piece.empty());
  return tail;
}

}  // namespace unspool
