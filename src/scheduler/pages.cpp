// How a sequence takes and gives up its pages of the KV cache.

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/arithmetic.h"
#include "scheduler/scheduler.h"

namespace unspool {

std::int64_t Scheduler::most_pages(const Admission& admission, int page_tokens) {
  const std::int64_t shared =
      std::min<std::int64_t>(std::ssize(admission.prompt), admission.max_length - 1) / page_tokens;
  const std::int64_t own = ceil_div(admission.max_length - 1, page_tokens) - shared;
  return ceil_div(admission.source_length, page_tokens) + shared + own * admission.beams;
}

// A guest is soon gone, so it may borrow what groups were promised and have yet to take.
int Scheduler::pages_open_to(const Sequence& sequence) const {
  return sequence.is_guest && !sequence.is_group() ? pool_.free_pages() : unpromised_pages();
}

bool Scheduler::may_grow(const Sequence& sequence) const {
  return !sequence.is_group() &&
         std::ssize(sequence.beams.front().pages) * limits_.page_tokens < sequence.max_length - 1;
}

int Scheduler::pages_to_start(const Sequence& sequence) const {
  const int own =
      ceil_div(sequence.known(), limits_.page_tokens) + ceil_div(sequence.source_length, limits_.page_tokens);
  const auto held_by_others = std::ranges::count_if(find_prefix(sequence), [&](int page) { return pool_.held(page); });
  return (sequence.is_group() ? sequence.group_pages : own) - static_cast<int>(held_by_others);
}

void Scheduler::take_first_pages(Sequence& sequence) {
  // The prefix is secured first, since taking a page may evict.
  std::vector<int>& first = sequence.beams.front().pages;
  first = find_prefix(sequence);
  for (const int page : first) pool_.share(page);
  sequence.cached_pages = static_cast<int>(first.size());
  skip_to(sequence, sequence.cached_pages * limits_.page_tokens);
  if (sequence.is_group()) sequence.promised_pages = sequence.group_pages - sequence.cached_pages;
  promised_pages_ += sequence.promised_pages;

  while (std::ssize(sequence.source_pages) < ceil_div(sequence.source_length, limits_.page_tokens)) {
    sequence.source_pages.push_back(take_page(sequence));
  }
  while (std::ssize(first) < ceil_div(sequence.known(), limits_.page_tokens)) first.push_back(take_page(sequence));
  for (Beam& beam : std::span(sequence.beams).subspan(1)) {
    beam.pages.assign(first.begin(), first.begin() + sequence.prompt_length / limits_.page_tokens);
    for (const int page : beam.pages) pool_.share(page);
  }
}

int Scheduler::take_page(Sequence& sequence) {
  if (sequence.is_group()) {
    assert(sequence.promised_pages > 0);
    --sequence.promised_pages;
    --promised_pages_;
  }
  return pool_.allocate();
}

// Makes the page of the next position the sequence's own. Later pages of a chunk are so since admission, and so is
// all of a group's prompt.
bool Scheduler::claim_page(Sequence& sequence) {
  if (sequence.is_group()) return true;
  std::vector<int>& pages = sequence.beams.front().pages;
  const std::size_t index = sequence.computed / limits_.page_tokens;
  const auto owned = [&] { return index < pages.size() && !pool_.shared(pages[index]); };
  while (!owned() && pages_open_to(sequence) <= 0) {
    if (!preempt_for(sequence)) return false;
  }
  if (owned()) return true;
  const int page = pool_.allocate();
  if (index == pages.size()) {
    pages.push_back(page);
  } else {
    batch_.copies.push_back({.from = pages[index], .to = page});
    pool_.release(std::exchange(pages[index], page));
  }
  return true;
}

bool Scheduler::claim_beam_pages(Sequence& group) {
  const std::size_t index = group.computed / limits_.page_tokens;
  const auto lacks_page = [&](const Beam& beam) { return beam.pages.size() == index; };
  while (pool_.free_pages() < std::ranges::count_if(group.beams, lacks_page)) {
    if (!preempt_for(group)) return false;
  }
  for (Beam& beam : group.beams) {
    if (lacks_page(beam)) beam.pages.push_back(take_page(group));
  }
  return true;
}

void Scheduler::give_up_pages(Sequence& sequence) {
  trade_pages(sequence);
  promised_pages_ -= std::exchange(sequence.promised_pages, 0);
  const auto give_up = [&](std::vector<int>& pages) {
    // From the end, so that the prefix cache evicts in that order.
    for (; !pages.empty(); pages.pop_back()) pool_.release(pages.back());
  };
  for (Beam& beam : sequence.beams) give_up(beam.pages);
  give_up(sequence.source_pages);
  sequence.computed = 0;
  sequence.cached_pages = 0;
}

}  // namespace unspool
