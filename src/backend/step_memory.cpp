#include "backend/step_memory.h"

#include <algorithm>
#include <cstddef>
#include <iterator>

#include "backend/sampling/beams.h"
#include "backend/sampling/row_rules.h"

namespace unspool {

const Step& StepMemory::begin(const Step& step) {
  const auto reads_slot = [](const Span& span) { return span.first_token_slot.has_value(); };
  const bool is_plain = step.searches.empty() && std::ranges::none_of(step.spans, reads_slot);
  if (!is_plain) {
    plain_ = step;
    for (Span& span : plain_.spans) {
      if (span.first_token_slot) span.tokens.front() = slots_[*span.first_token_slot].next.token;
      span.first_token_slot.reset();
    }
    for (const BeamStep& search : plain_.searches) {
      if (!search.is_first) continue_beams(search);
    }
  }
  const Step& plain = is_plain ? step : plain_;
  record_tokens(plain);
  list_tasks(plain);
  return plain;
}

void StepMemory::continue_beams(const BeamStep& search) {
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

std::span<TokenId> StepMemory::tokens_in(int page) {
  const std::size_t first = static_cast<std::size_t>(page) * page_tokens_;
  if (cached_tokens_.size() <= first) cached_tokens_.resize(first + page_tokens_);
  return std::span(cached_tokens_).subspan(first, page_tokens_);
}

void StepMemory::record_tokens(const Step& step) {
  for (const PageCopy& copy : step.copies) {
    if (copy.from == copy.to) continue;
    // Growing for the second page would move the first.
    tokens_in(std::max(copy.from, copy.to));
    std::ranges::copy(tokens_in(copy.from), tokens_in(copy.to).begin());
  }
  for (const Span& span : step.spans) {
    int position = span.position;
    for (const TokenId token : span.tokens) {
      tokens_in(span.pages[position / page_tokens_])[position % page_tokens_] = token;
      ++position;
    }
  }
}

void StepMemory::list_tasks(const Step& step) {
  tasks_.clear();
  histories_.resize(std::max(histories_.size(), step.spans.size()));
  std::vector<std::size_t> last_tasks;
  for (std::size_t i = 0; i < step.spans.size(); ++i) {
    const Span& span = step.spans[i];
    std::vector<TokenId>& history = histories_[i];
    history.clear();
    if (std::ranges::any_of(span.picks, needs_history)) {
      for (std::size_t page = 0; history.size() < span.position + span.tokens.size(); ++page) {
        const std::span<const TokenId> tokens = tokens_in(span.pages[page]);
        history.insert(history.end(), tokens.begin(), tokens.end());
      }
    }
    for (const Pick& pick : span.picks) {
      tasks_.push_back({&pick, std::span(history).first(needs_history(pick) ? span.position + pick.offset + 1 : 0)});
    }
    if (!step.searches.empty()) last_tasks.push_back(tasks_.size() - 1);
  }
  for (const BeamStep& search : step.searches) {
    for (int beam = 0; beam < search.spans(); ++beam) {
      SampleTask& task = tasks_[last_tasks[search.first_span + beam]];
      task.search = &search;
      task.beam = beam;
      task.score = search.is_first ? 0 : slots_[search.slots[beam]].next.score;
    }
  }
}

void StepMemory::finish(std::span<Choice> choices) {
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    const SampleTask& task = tasks_[i];
    if (task.search == nullptr) {
      if (task.pick->slot) slots_[*task.pick->slot].next = {.token = choices[i].token};
    } else if (task.beam == 0) {
      finish_search(*task.search, choices.subspan(i, task.search->spans()));
    }
  }
}

void StepMemory::finish_search(const BeamStep& search, std::span<Choice> choices) {
  std::vector<BeamCandidate> children;
  for (Choice& choice : choices) {
    std::ranges::copy(choice.candidates, std::back_inserter(children));
    choice.candidates.clear();
  }
  choices.front().candidates = rank_candidates(children, search);
  const std::vector<BeamCandidate> beams = seat_next_beams(choices.front().candidates, search);
  for (int beam = 0; beam < search.width(); ++beam) slots_[search.slots[beam]].next = beams[beam];
}

}  // namespace unspool
