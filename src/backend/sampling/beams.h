#pragma once

#include <span>
#include <vector>

#include "backend/step.h"

namespace unspool {

/// Puts the beams that go on, best first and at most `width` of them, into `width` lanes. A parent's best child stays
/// in the parent's lane, so no lane is both read and overwritten, and the other children take the remaining lanes in
/// order. A lane without a beam is its own parent, with token 0, logprob 0 and a score of -infinity.
std::vector<BeamCandidate> seat_beams(std::span<const BeamCandidate> beams, int width);

/// Seats the first of a search's ranked candidates that are not end tokens.
std::vector<BeamCandidate> seat_next_beams(std::span<const BeamCandidate> ranked, const BeamStep& search);

/// How many of one lane's best tokens can reach Choice::candidates.
int children_to_rank(const BeamStep& search);

/// Makes Choice::candidates from the lanes' best tokens, which come lane by lane and best first.
std::vector<BeamCandidate> rank_candidates(std::span<const BeamCandidate> children, const BeamStep& search);

}  // namespace unspool
