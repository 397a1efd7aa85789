#include "backend/slot_memory.h"

#include <algorithm>
#include <cstddef>

#include "backend/sampling/beams.h"

namespace unspool {

const Step& SlotMemory::resolve(const Step& step) {
  const auto reads_slot = [](const Span& span) { return span.first_token_slot.has_value(); };
  if (step.searches.empty() && std::ranges::none_of(step.spans, reads_slot)) return step;
  plain_ = step;
  for (Span& span : plain_.spans) {
    if (span.first_token_slot) span.tokens.front() = slots_[*span.first_token_slot].next.token;
    span.first_token_slot.reset();
  }
  for (const BeamStep& search : plain_.searches) {
    if (!search.is_first) continue_beams(search);
  }
  return plain_;
}

void SlotMemory::continue_beams(const BeamStep& search) {
  const std::span<Span> spans = std::span(plain_.spans).subspan(search.first_span, search.width());
  const int last_page = spans.front().position / page_tokens_;
  const bool unfinished = spans.front().position % page_tokens_ != 0;
  for (int beam = 0; beam < search.width(); ++beam) {
    BeamCandidate& next = slots_[search.slots[beam]].next;
    if (!search.beams.empty()) next = search.beams[beam];
    // Only a search that skipped its first step can find a wider one's parent in its slot.
    if (next.parent >= search.width()) next.parent = beam;

    Span& span = spans[beam];
    span.tokens.front() = next.token;
    const Span& parent = spans[next.parent];
    const auto follow = [&](std::vector<int> Span::*table, const std::vector<int>& inherited,
                            std::vector<PageCopy>& copies) {
      for (int i = search.shared_pages; i < std::min<int>(last_page, std::ssize(inherited)); ++i) {
        (span.*table)[i] = inherited[i];
      }
      if (unfinished && next.parent != beam) copies.push_back({(parent.*table)[last_page], (span.*table)[last_page]});
    };
    const Slot& parents_slot = slots_[search.slots[next.parent]];
    follow(&Span::pages, parents_slot.pages, plain_.copies);
    if (has_window_) follow(&Span::window_pages, parents_slot.window_pages, plain_.window_copies);
    if (has_state_ && next.parent != beam) plain_.state_copies.push_back({parent.state, span.state});
  }
  for (int beam = 0; beam < search.width(); ++beam) {
    slots_[search.slots[beam]].pages = spans[beam].pages;
    slots_[search.slots[beam]].window_pages = spans[beam].window_pages;
  }
}

void SlotMemory::note(const Step& step, std::span<const Choice> choices) {
  std::vector<const BeamStep*> search_of(step.spans.size());
  for (const BeamStep& search : step.searches) std::fill_n(&search_of[search.first_span], search.spans(), &search);
  auto choice = choices.begin();
  for (int i = 0; i < std::ssize(step.spans); ++i) {
    const BeamStep* search = search_of[i];
    for (const Pick& pick : step.spans[i].picks) {
      if (search == nullptr || &pick != &step.spans[i].picks.back()) {
        if (pick.slot) slots_[*pick.slot].next = {.token = choice->token};
      } else if (i == search->first_span) {
        const std::vector<BeamCandidate> beams = seat_next_beams(choice->candidates, *search);
        for (int beam = 0; beam < search->width(); ++beam) slots_[search->slots[beam]].next = beams[beam];
      }
      ++choice;
    }
  }
}

}  // namespace unspool
