// How the scheduler fills a step.

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/arithmetic.h"
#include "scheduler/scheduler.h"

namespace unspool {

const Scheduler::Batch& Scheduler::plan(std::span<const Draft> drafts) {
  batch_.copies.clear();
  batch_.chunks.clear();
  batch_.sources.clear();
  retire_spent();
  for (Sequence& sequence : running_) trade_pages(sequence);

  Budget budget{.tokens = limits_.step_tokens, .picks = limits_.step_picks, .source_tokens = limits_.step_tokens};
  for (Sequence& sequence : running_) {
    if (sequence.is_behind()) continue;
    if (sequence.is_group()) {
      schedule_beams(sequence, budget);
    } else {
      schedule(sequence, budget);
    }
  }
  budget.tokens = std::min(budget.tokens, limits_.chunk_tokens);
  if (budget.tokens == 0 || budget.picks == 0) return batch_;
  // All that fit come in, even with no tokens left for them: only then is it known which have little to compute.
  while (admit_next(budget)) {
  }
  schedule_backlog(budget);
  for (const Draft& draft : drafts) schedule_draft(draft, budget);
  return batch_;
}

void Scheduler::schedule_backlog(Budget& budget) {
  std::vector<Sequence*> queue;
  for (Sequence& sequence : running_) {
    if (!sequence.is_behind()) continue;
    trade_pages(sequence);  // Again, for what younger ones have entered since.
    queue.push_back(&sequence);
  }
  if (queue.empty()) return;
  const Sequence* const oldest = queue.front();
  std::ranges::stable_sort(std::span(queue).subspan(oldest_was_passed_ ? 1 : 0), {},
                           [](const Sequence* each) { return each->known() - each->computed; });

  std::vector<const Sequence*> served;
  for (Sequence* const sequence : queue) {
    if (budget.tokens == 0) break;
    const auto leads = [&](const Sequence* other) { return can_wait_for(*sequence, *other); };
    if (std::ranges::none_of(served, leads) && schedule(*sequence, budget)) served.push_back(sequence);
  }
  oldest_was_passed_ = queue.front() != oldest && oldest->is_behind();
}

bool Scheduler::may_grow(const Sequence& sequence) const {
  return !sequence.is_group() &&
         std::ssize(sequence.beams.front().pages) * limits_.page_tokens < sequence.max_length - 1;
}

// A wide sequence may wait long for its slots. A bounded number of narrower ones use the free slots meanwhile.
bool Scheduler::admit_next(Budget& budget) {
  constexpr int kMostPasses = 64;
  const auto has_seats = [&](const Sequence& sequence) {
    return promised_slots_ + sequence.width * sequence.beam_count() <= limits_.slots &&
           promised_sequences_ + sequence.width <= limits_.sequences;
  };
  if (waiting_.empty() || promised_slots_ == limits_.slots || promised_sequences_ == limits_.sequences) return false;
  Sequence& first = waiting_.front();
  if (has_seats(first)) return admit(waiting_.begin(), budget);
  auto next = std::next(waiting_.begin());
  for (int left = kMostPasses - first.passes; left > 0 && next != waiting_.end(); --left, ++next) {
    if (!has_seats(*next)) continue;
    if (!admit(next, budget)) return false;
    ++first.passes;
    return true;
  }
  return false;
}

bool Scheduler::admit(Queue::iterator waiting, Budget& budget) {
  Sequence& sequence = *waiting;
  // One that was pre-empted with a step in flight lost its slot, and with it the token that the step chose.
  if (sequence.awaited > 0 || sequence.source_length > budget.source_tokens) return false;
  // A spare page for each sequence that may still need one keeps the newcomer from being pre-empted at once.
  const auto grows = [&](const Sequence& other) { return may_grow(other); };
  if (!budget.spare_pages) budget.spare_pages = static_cast<int>(std::ranges::count_if(running_, grows));
  const int pages = ceil_div(sequence.known(), limits_.page_tokens);
  const int source_pages = ceil_div(sequence.source_length, limits_.page_tokens);
  const int needed = sequence.is_group() ? sequence.promised_pages : pages + source_pages;
  std::vector<int> prefix = find_prefix(sequence);
  const auto held_by_others = std::ranges::count_if(prefix, [&](int page) { return pool_.held(page); });
  if (unpromised_pages() < needed - held_by_others + *budget.spare_pages) return false;

  // The prefix is secured first, since taking a page may evict.
  for (const int page : prefix) pool_.share(page);
  sequence.cached_pages = static_cast<int>(prefix.size());
  if (sequence.is_group()) sequence.promised_pages -= sequence.cached_pages;
  skip_to(sequence, sequence.cached_pages * limits_.page_tokens);
  move_to(waiting, State::kRunning, running_.end());
  for (int i = 0; i < source_pages; ++i) sequence.source_pages.push_back(take_page(sequence));
  std::vector<int>& first = sequence.beams.front().pages;
  first = std::move(prefix);
  while (std::ssize(first) < pages) first.push_back(take_page(sequence));
  for (Beam& beam : std::span(sequence.beams).subspan(1)) {
    beam.pages.assign(first.begin(), first.begin() + sequence.prompt_length / limits_.page_tokens);
    for (const int page : beam.pages) pool_.share(page);
  }
  if (source_pages > 0) batch_.sources.push_back({.sequence = sequence.id, .pages = sequence.source_pages});
  budget.source_tokens -= sequence.source_length;
  if (grows(sequence)) ++*budget.spare_pages;
  return true;
}

bool Scheduler::schedule(Sequence& sequence, Budget& budget) {
  // Only the host can fork, so a sequence that is about to fork waits for it.
  if (sequence.awaited > 0 && (sequence.held || sequence.width > 1)) return false;
  const int start = sequence.computed;
  const int length = sequence.known() + sequence.awaited;
  const bool is_decode = start >= sequence.prompt_length;

  // The token at max_length - 1 is never computed: nothing follows it.
  int end = std::min({is_decode ? length : sequence.prompt_length, sequence.max_length - 1, start + budget.tokens,
                      sequence.next_pick - 1 + budget.picks});
  const auto scored = [&] { return std::max(0, std::min(end + 1, sequence.prompt_length) - sequence.next_pick); };
  const int choices = sequence.chooses ? sequence.width : 0;
  if (end == length && scored() + choices > budget.picks) --end;
  if (end <= start || !claim_page(sequence)) return false;

  Chunk& chunk = batch_.chunks.emplace_back(Chunk{.sequence = sequence.id,
                                                  .position = start,
                                                  .is_decode = is_decode,
                                                  .beams = sequence.beams,
                                                  .source_pages = sequence.source_pages,
                                                  .first_scored = sequence.next_pick,
                                                  .scored = scored(),
                                                  .choices = end == length ? choices : 0,
                                                  .is_first = std::exchange(sequence.is_new, false),
                                                  .reused = std::exchange(sequence.reused, 0)});
  if (sequence.awaited == 0) chunk.tokens = std::span(sequence.tokens).subspan(start, end - start);
  budget.tokens -= end - start;
  budget.picks -= chunk.scored + chunk.choices;
  sequence.computed = end;
  sequence.reached = std::max(sequence.reached, end);
  sequence.next_pick = std::max(sequence.next_pick, end + 1);
  if (chunk.choices > 0) ++sequence.awaited;
  return true;
}

void Scheduler::schedule_beams(Sequence& group, Budget& budget) {
  const int beams = group.beam_count();
  if (group.held || beams > std::min(budget.tokens, budget.picks)) return;
  const std::size_t index = group.computed / limits_.page_tokens;
  for (Beam& beam : group.beams) {
    if (beam.pages.size() == index) beam.pages.push_back(take_page(group));
  }
  batch_.chunks.push_back({.sequence = group.id,
                           .position = group.computed,
                           .is_decode = true,
                           .beams = group.beams,
                           .source_pages = group.source_pages,
                           .choices = beams});
  budget.tokens -= beams;
  budget.picks -= beams;
  group.next_pick = ++group.computed + 1;
  ++group.awaited;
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
  while (!owned() && unpromised_pages() == 0) {
    if (!preempt_after(sequence)) return false;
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

// Only decode takes a page here. It is planned first and by age, so no younger sequence is in the step yet.
bool Scheduler::preempt_after(const Sequence& sequence) {
  auto victim = std::prev(running_.end());
  while (victim->is_group()) --victim;
  if (&*victim == &sequence) return false;
  move_to(victim, State::kWaiting, waiting_.begin());
  ++preemptions_;
  return true;
}

}  // namespace unspool
