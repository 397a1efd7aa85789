#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace unspool::test {

/// A beam search that never finishes early.
struct Search {
  std::vector<TokenId> prompt;
  int width = 1;
  int steps = 1;
  std::vector<TokenId> end_tokens;
  float diversity_rate = 0;
  bool renormalize = false;
  /// The pick of every beam in a step. Unset is a plain one.
  std::function<Pick(int step)> pick;
  std::vector<TokenId> source;

  Pick pick_at(int step) const { return pick ? pick(step) : Pick{}; }
  /// A later step, but for its spans and seats.
  BeamStep beam_step(int first_slot = 0) const;
};

/// For each step of a search, the choices of its spans.
using Trace = std::vector<std::vector<Choice>>;

/// The host waits for each step and names the next one's beams. The back end needs no such word, and so has as many
/// steps in flight as it takes.
enum class Seater { kHost, kBackend };

/// Runs the searches together. Every second one starts a step late, so that first and later steps mix.
std::vector<Trace> run_searches(Backend& backend, std::span<const Search> searches, Seater seater);

/// Options under which a back end can hold all the searches at once.
BackendOptions room_for(std::span<const Search> searches, BackendOptions options);

struct Beam {
  /// With the prompt.
  std::vector<TokenId> tokens;
  /// Of the generated tokens.
  std::vector<float> logprobs;
  /// -infinity in an empty beam.
  float score = 0;
};

/// The beams after a step with these candidates.
std::vector<Beam> advance(const std::vector<Beam>& beams, const std::vector<BeamCandidate>& candidates,
                          const Search& search);

}  // namespace unspool::test
