#include "support/beam_driver.h"

#include <algorithm>

#include "backend/sampling/beams.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "support/driver.h"

namespace unspool::test {
namespace {

/// The slots, pages and states of one search.
class SearchRun {
 public:
  /// Takes slots and pages from the two counters. The beams' pages interleave.
  SearchRun(const Search& search, const Capacity& capacity, int& next_slot, int& next_page)
      : search_(search), beam_step_(search.beam_step(next_slot)), length_(static_cast<int>(search.prompt.size())) {
    const int page_tokens = capacity.page_tokens;
    beam_step_.shared_pages = length_ / page_tokens;
    Script prompt{.tokens = search.prompt, .prompt_length = length_, .source = search.source};
    prompt.is_long = is_long(length_ + search.steps, capacity);
    prompt.source_pages = page_range(next_page, ceil_div(static_cast<int>(search.source.size()), page_tokens));
    next_page += static_cast<int>(prompt.source_pages.size());
    beams_.assign(search.width, prompt);
    for (int page = 0; page < ceil_div(length_ + search.steps - 1, page_tokens); ++page) {
      for (Script& beam : beams_) beam.pages.push_back(page < beam_step_.shared_pages ? next_page : next_page++);
      if (page < beam_step_.shared_pages) ++next_page;
    }
    for (Script& beam : beams_) join_cache_groups(beam, next_slot++, capacity);
  }

  void start(Backend& backend) const { prefill(backend, beams_.front(), first_position()); }

  /// `last` holds the candidates of the step before, or is null where the back end seats them.
  void add_to(Step& step, int number, const std::vector<BeamCandidate>* last) const {
    BeamStep& search = step.searches.emplace_back(beam_step_);
    search.first_span = static_cast<int>(step.spans.size());
    search.is_first = number == 0;
    if (last != nullptr) search.beams = seat_next_beams(*last, search);
    for (int beam = 0; beam < search.spans(); ++beam) {
      Span& span =
          step.spans.emplace_back(span_at(beams_[beam], search.is_first ? first_position() : length_ + number - 1, -1));
      if (search.is_first) span.tokens.assign(search_.prompt.begin() + first_position(), search_.prompt.end());
      span.picks.emplace_back(search_.pick_at(number)).offset = static_cast<int>(span.tokens.size()) - 1;
    }
  }

 private:
  /// The first step holds the prompt's last two tokens.
  int first_position() const { return std::max(0, length_ - 2); }

  const Search& search_;
  BeamStep beam_step_;
  int length_;
  std::vector<Script> beams_;
};

}  // namespace

BeamStep Search::beam_step(int first_slot) const {
  std::vector<int> slots = page_range(first_slot, width);
  std::ranges::reverse(slots);
  return {.slots = slots, .end_tokens = end_tokens, .diversity_rate = diversity_rate, .renormalize = renormalize};
}

std::vector<Trace> run_searches(Backend& backend, std::span<const Search> searches, Seater seater) {
  const auto count = static_cast<int>(searches.size());
  std::vector<SearchRun> runs;
  int next_slot = 0;
  int next_page = 0;
  int steps = 0;
  for (int i = 0; i < count; ++i) {
    runs.emplace_back(searches[i], backend.capacity(), next_slot, next_page).start(backend);
    steps = std::max(steps, i % 2 + searches[i].steps);
  }

  std::vector<Trace> traces(count);
  const auto for_each_running = [&](int step, const std::function<void(int search, int own_step)>& visit) {
    for (int i = 0; i < count; ++i) {
      if (step >= i % 2 && step - i % 2 < searches[i].steps) visit(i, step - i % 2);
    }
  };
  const auto make = [&](int number) {
    Step step;
    for_each_running(number, [&](int i, int own) {
      runs[i].add_to(step, own, seater == Seater::kHost && own > 0 ? &traces[i].back().front().candidates : nullptr);
    });
    return step;
  };
  const auto take = [&](int number, const std::vector<Choice>& choices) {
    auto next = choices.begin();
    for_each_running(number, [&](int i, int own) {
      const int spans = own == 0 ? 1 : searches[i].width;
      if (choices.end() - next < spans) fail("step {} was answered with only {} choices", number, choices.size());
      traces[i].emplace_back(next, next + spans);
      next += spans;
    });
  };
  run_steps(backend, steps, seater == Seater::kHost ? 1 : backend.capacity().steps_in_flight, make, take);
  return traces;
}

BackendOptions room_for(std::span<const Search> searches, BackendOptions options) {
  options.context = 0;
  options.max_batch = 0;
  for (const Search& search : searches) {
    options.context = std::max({options.context, static_cast<int>(search.prompt.size()) + search.steps,
                                static_cast<int>(search.source.size())});
    options.max_batch += search.width;
  }
  options.step_tokens = std::max(options.step_tokens, options.context + 2 * options.max_batch);
  return options;
}

std::vector<Beam> advance(const std::vector<Beam>& beams, const std::vector<BeamCandidate>& candidates,
                          const Search& search) {
  std::vector<Beam> next;
  for (const BeamCandidate& seat : seat_next_beams(candidates, search.beam_step())) {
    // After a first step only beam 0 has run.
    Beam& beam = next.emplace_back(seat.parent < std::ssize(beams) ? beams[seat.parent] : Beam{});
    beam.tokens.push_back(seat.token);
    beam.logprobs.push_back(seat.logprob);
    beam.score = seat.score;
  }
  return next;
}

}  // namespace unspool::test
