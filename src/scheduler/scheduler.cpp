#include "scheduler/scheduler.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"

namespace unspool {

Scheduler::Scheduler(const Limits& limits) : limits_(limits), pool_(limits.pages), free_slots_(limits.slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

SequenceId Scheduler::add(Admission admission) {
  const int length = static_cast<int>(admission.prompt.size());
  const Sequence& sequence = waiting_.emplace_back(Sequence{.id = next_id_++,
                                                            .tokens = std::move(admission.prompt),
                                                            .prompt_length = length,
                                                            .max_length = admission.max_length,
                                                            .width = admission.width,
                                                            .next_pick = admission.score_prompt ? 1 : length});
  assert(sequence.next_pick < sequence.max_length);
  by_id_.emplace(sequence.id, std::prev(waiting_.end()));
  return sequence.id;
}

const Scheduler::Batch& Scheduler::plan() {
  batch_.copies.clear();
  batch_.chunks.clear();
  retire_spent();
  Budget budget{.tokens = limits_.step_tokens, .picks = limits_.step_picks};
  for (Sequence& sequence : running_) schedule(sequence, budget);
  while (budget.tokens > 0 && budget.picks > 0 && admit_next()) schedule(running_.back(), budget);
  return batch_;
}

std::vector<SequenceId> Scheduler::advance(std::span<const SequenceId> parents, std::span<const Move> moves) {
  for (const SequenceId id : parents) {
    if (std::ranges::find(moves, id, &Move::parent) == moves.end()) {
      release(id);
      continue;
    }
    Sequence& parent = *by_id_.at(id);
    --parent.awaited;
    if (parent.state == State::kRunning) promised_slots_ -= parent.width - 1;
    parent.width = 1;
  }
  // Backwards, so that a parent is extended after its forks were taken, and they line up behind it in order.
  std::vector<SequenceId> children(moves.size());
  for (std::size_t i = moves.size(); i-- > 0;) {
    const auto parent = by_id_.at(moves[i].parent);
    const bool first = &*std::ranges::find(moves, parent->id, &Move::parent) == &moves[i];
    const auto child = first ? parent : fork(parent);
    child->tokens.push_back(moves[i].token);
    children[i] = child->id;
  }
  return children;
}

void Scheduler::release(SequenceId id) {
  const auto sequence = by_id_.at(id);
  if (sequence->state == State::kRunning) unseat(*sequence);
  queue_of(sequence->state).erase(sequence);
  by_id_.erase(id);
}

Scheduler::Queue& Scheduler::queue_of(State state) {
  return state == State::kRunning ? running_ : state == State::kWaiting ? waiting_ : spent_;
}

void Scheduler::move_to(Queue::iterator sequence, State state, Queue::iterator before) {
  if (sequence->state == State::kRunning) unseat(*sequence);
  queue_of(state).splice(before, queue_of(sequence->state), sequence);
  sequence->state = state;
  if (state == State::kRunning) seat(*sequence);
}

bool Scheduler::admit_next() {
  if (waiting_.empty()) return false;
  Sequence& sequence = waiting_.front();
  // One that was pre-empted with a step in flight lost its slot, and with it the token that the step chose.
  if (sequence.awaited > 0 || promised_slots_ + sequence.width > limits_.slots) return false;
  // A spare page for each sequence that may still need one keeps the newcomer from being pre-empted at once.
  const auto spare = std::ranges::count_if(running_, [&](const Sequence& other) {
    return std::ssize(other.pages) * limits_.page_tokens < other.max_length - 1;
  });
  const int pages = ceil_div(sequence.known(), limits_.page_tokens);
  if (pool_.free_pages() < pages + spare) return false;
  move_to(waiting_.begin(), State::kRunning, running_.end());
  for (int i = 0; i < pages; ++i) sequence.pages.push_back(pool_.allocate());
  return true;
}

void Scheduler::schedule(Sequence& sequence, Budget& budget) {
  // Only the host can fork, so a sequence that is about to fork waits for it.
  if (sequence.awaited > 0 && sequence.width > 1) return;
  const int start = sequence.computed;
  const int length = sequence.known() + sequence.awaited;
  const bool generated = start >= sequence.prompt_length;

  // The token at max_length - 1 is never computed: nothing follows it.
  int end = std::min({generated ? length : sequence.prompt_length, sequence.max_length - 1, start + budget.tokens,
                      sequence.next_pick - 1 + budget.picks});
  const auto scored = [&] { return std::max(0, std::min(end + 1, sequence.prompt_length) - sequence.next_pick); };
  if (end == length && scored() + sequence.width > budget.picks) --end;
  if (end <= start || !claim_page(sequence)) return;

  Chunk& chunk = batch_.chunks.emplace_back(Chunk{.sequence = sequence.id,
                                                  .position = start,
                                                  .generated = generated,
                                                  .pages = sequence.pages,
                                                  .slot = sequence.slot,
                                                  .first_scored = sequence.next_pick,
                                                  .scored = scored(),
                                                  .choices = end == length ? sequence.width : 0});
  if (sequence.awaited == 0) chunk.tokens = std::span(sequence.tokens).subspan(start, end - start);
  budget.tokens -= end - start;
  budget.picks -= chunk.scored + chunk.choices;
  sequence.computed = end;
  sequence.next_pick = std::max(sequence.next_pick, end + 1);
  if (chunk.choices > 0) ++sequence.awaited;
}

// Makes the page of the next position the sequence's own. Later pages of a chunk are so since admission.
bool Scheduler::claim_page(Sequence& sequence) {
  const std::size_t index = sequence.computed / limits_.page_tokens;
  const auto owned = [&] { return index < sequence.pages.size() && !pool_.shared(sequence.pages[index]); };
  while (!owned() && pool_.free_pages() == 0) {
    // Younger sequences come later in the step, so none of them is in it yet.
    if (&running_.back() == &sequence) return false;
    move_to(std::prev(running_.end()), State::kWaiting, waiting_.begin());
    ++preemptions_;
  }
  if (owned()) return true;
  const int page = pool_.allocate();
  if (index == sequence.pages.size()) {
    sequence.pages.push_back(page);
  } else {
    batch_.copies.push_back({.from = sequence.pages[index], .to = page});
    pool_.release(std::exchange(sequence.pages[index], page));
  }
  return true;
}

void Scheduler::seat(Sequence& sequence) {
  promised_slots_ += sequence.width;
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
}

void Scheduler::unseat(Sequence& sequence) {
  promised_slots_ -= sequence.width;
  free_slots_.push_back(sequence.slot);
  for (const int page : sequence.pages) pool_.release(page);
  sequence.pages.clear();
  sequence.computed = 0;
}

// Steps run in order, so a sequence's room can go to another while its last step is still in flight.
void Scheduler::retire_spent() {
  for (auto next = running_.begin(); next != running_.end();) {
    const auto sequence = next++;
    if (sequence->next_pick == sequence->max_length) move_to(sequence, State::kSpent, spent_.end());
  }
}

Scheduler::Queue::iterator Scheduler::fork(Queue::iterator parent) {
  assert(parent->awaited == 0);
  const auto child = queue_of(parent->state).insert(std::next(parent), *parent);
  child->id = next_id_++;
  by_id_.emplace(child->id, child);
  if (child->state == State::kRunning) {
    assert(promised_slots_ < limits_.slots);
    seat(*child);
    for (const int page : child->pages) pool_.share(page);
  }
  return child;
}

}  // namespace unspool
