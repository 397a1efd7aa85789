// The self-test's family for encoders, cross-attention, rules and the beam step.

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/reference/reference_backend.h"
#include "backend/sampling/beams.h"
#include "backend/sampling/noise.h"
#include "base/fail.h"
#include "engine/self_test/kernel_checks.h"

namespace unspool {
namespace {

constexpr int kSearchWidth = 4;
constexpr int kSearchSteps = 3;
/// Less than a page, and more than a tile of rows.
constexpr std::array kSourceLengths = {5, 70};

/// A search for each source. The first step is the one without `beams`.
Step search_step(const Backend& backend, const Program& program, int position,
                 const std::vector<std::vector<BeamCandidate>>& beams) {
  const auto rules = std::make_shared<const Rules>(Rules{.biases = {{.token = 7, .bias = 3}}, .bad_words = {{7, 7}}});
  Step step;
  int page = 0;
  for (int i = 0; i < std::ssize(kSourceLengths); ++i) {
    Source source;
    const int length = kSourceLengths[i];
    for (int at = 0; at < length; ++at) {
      source.tokens.push_back(static_cast<TokenId>(random_bits(i, at) % program.prompt_vocabulary()));
      if (at % backend.capacity().page_tokens == 0) source.pages.push_back(page++);
    }
    BeamStep search{.first_span = static_cast<int>(step.spans.size()), .is_first = beams.empty()};
    if (!search.is_first) search.beams = beams[i];
    for (int beam = 0; beam < kSearchWidth; ++beam, ++page) {
      search.slots.push_back(i * kSearchWidth + beam);
      if (search.is_first && beam > 0) continue;
      step.spans.push_back({.phase = Phase::kDecode,
                            .position = position,
                            .tokens = {0},
                            .pages = {page},
                            .picks = {{.sampling = {.repetition_penalty = 1.2F, .prompt_length = 1}, .rules = rules}},
                            .source_length = length,
                            .source_pages = source.pages});
    }
    if (search.is_first) step.sources.push_back(std::move(source));
    step.searches.push_back(std::move(search));
  }
  return step;
}

std::vector<std::vector<BeamCandidate>> candidates_of(Backend& backend, const Step& step) {
  backend.submit(step);
  const std::vector<Choice> choices = backend.collect();
  if (choices.size() != step.spans.size()) fail("{} picks got {} answers", step.spans.size(), choices.size());
  if (!std::ranges::all_of(choices, &Choice::finite)) fail("the logits are not finite");
  std::vector<std::vector<BeamCandidate>> candidates;
  candidates.reserve(step.searches.size());
  for (const BeamStep& search : step.searches) candidates.push_back(choices[search.first_span].candidates);
  return candidates;
}

}  // namespace

// Rounding may reorder close candidates, so scores are compared rank by rank, and both go on from the reference's.
double largest_search_error(Backend& backend, const Program& program) {
  const std::unique_ptr<Backend> reference = reference::make_backend(program, self_test_options(program.stored_type));
  double largest = 0;
  std::vector<std::vector<BeamCandidate>> beams;
  for (int position = 0; position < kSearchSteps; ++position) {
    const auto expected = candidates_of(*reference, search_step(*reference, program, position, beams));
    const auto got = candidates_of(backend, search_step(backend, program, position, beams));
    beams.clear();
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (got[i].size() != expected[i].size())
        fail("a search got {} candidates of {}", got[i].size(), expected[i].size());
      for (std::size_t rank = 0; rank < got[i].size(); ++rank) {
        if (!std::isfinite(got[i][rank].score)) fail("a beam's score is not finite");
        largest = std::max<double>(largest, std::abs(got[i][rank].score - expected[i][rank].score));
      }
      beams.push_back(seat_beams(std::span(expected[i]).first(kSearchWidth), kSearchWidth));
    }
  }
  return largest;
}

}  // namespace unspool
