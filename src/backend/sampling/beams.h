#pragma once

#include <span>
#include <vector>

#include "backend/step.h"

namespace unspool {

/// Seats the candidates that go on, which means that each gets a beam to run in. They come best first, and at most
/// `width` are used. A parent's best child stays in the parent's beam, so no beam is both read and overwritten, and the
/// other children take the remaining beams in order. A beam that is left empty is its own parent, with token 0, logprob
/// 0 and a score of -infinity.
std::vector<BeamCandidate> seat_beams(std::span<const BeamCandidate> best, int width);

/// Seats the first of a search's ranked candidates that are not end tokens.
std::vector<BeamCandidate> seat_next_beams(std::span<const BeamCandidate> ranked, const BeamStep& search);

/// How many of one beam's best tokens can reach Choice::candidates.
int children_to_rank(const BeamStep& search);

/// Makes Choice::candidates from the beams' best tokens, which come beam by beam and best first.
std::vector<BeamCandidate> rank_candidates(std::span<const BeamCandidate> children, const BeamStep& search);

}  // namespace unspool
