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

std::int64_t Scheduler::most_pages(const Admission& admission, int page_tokens) {
  const std::int64_t shared =
      std::min<std::int64_t>(std::ssize(admission.prompt), admission.max_length - 1) / page_tokens;
  const std::int64_t own = ceil_div(admission.max_length - 1, page_tokens) - shared;
  return ceil_div(admission.source_length, page_tokens) + shared + own * admission.lanes;
}

SequenceId Scheduler::add(Admission admission) {
  const int length = static_cast<int>(admission.prompt.size());
  const int promised = admission.lanes > 1 ? static_cast<int>(most_pages(admission, limits_.page_tokens)) : 0;
  const Sequence& sequence = waiting_.emplace_back(Sequence{.id = next_id_++,
                                                            .tokens = std::move(admission.prompt),
                                                            .prompt_length = length,
                                                            .max_length = admission.max_length,
                                                            .width = admission.width,
                                                            .source_length = admission.source_length,
                                                            .runs_ahead = admission.runs_ahead,
                                                            .next_pick = admission.score_prompt ? 1 : length,
                                                            .lanes = std::vector<Lane>(admission.lanes),
                                                            .promised_pages = promised});
  assert(sequence.next_pick < sequence.max_length);
  by_id_.emplace(sequence.id, std::prev(waiting_.end()));
  return sequence.id;
}

const Scheduler::Batch& Scheduler::plan() {
  batch_.copies.clear();
  batch_.chunks.clear();
  batch_.sources.clear();
  retire_spent();
  Budget budget{.tokens = limits_.step_tokens, .picks = limits_.step_picks, .source_tokens = limits_.step_tokens};
  for (Sequence& sequence : running_) schedule(sequence, budget);
  while (budget.tokens > 0 && budget.picks > 0 && admit_next(budget)) schedule(running_.back(), budget);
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
    if (parent.state == State::kRunning) {
      promised_slots_ -= parent.width - 1;
      promised_sequences_ -= parent.width - 1;
    }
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

bool Scheduler::may_grow(const Sequence& sequence) const {
  return !sequence.is_group() &&
         std::ssize(sequence.lanes.front().pages) * limits_.page_tokens < sequence.max_length - 1;
}

bool Scheduler::admit_next(Budget& budget) {
  if (waiting_.empty()) return false;
  Sequence& sequence = waiting_.front();
  // One that was pre-empted with a step in flight lost its slot, and with it the token that the step chose.
  if (sequence.awaited > 0 || sequence.source_length > budget.source_tokens ||
      promised_slots_ + sequence.width * sequence.lane_count() > limits_.slots ||
      promised_sequences_ + sequence.width > limits_.sequences) {
    return false;
  }
  // A spare page for each sequence that may still need one keeps the newcomer from being pre-empted at once.
  const auto grows = [&](const Sequence& other) { return may_grow(other); };
  if (!budget.spare_pages) budget.spare_pages = static_cast<int>(std::ranges::count_if(running_, grows));
  const int pages = ceil_div(sequence.known(), limits_.page_tokens);
  const int source_pages = ceil_div(sequence.source_length, limits_.page_tokens);
  const int needed = sequence.is_group() ? sequence.promised_pages : pages + source_pages;
  if (unpromised_pages() < needed + *budget.spare_pages) return false;

  move_to(waiting_.begin(), State::kRunning, running_.end());
  for (int i = 0; i < source_pages; ++i) sequence.source_pages.push_back(take_page(sequence));
  std::vector<int>& first = sequence.lanes.front().pages;
  for (int i = 0; i < pages; ++i) first.push_back(take_page(sequence));
  for (Lane& lane : std::span(sequence.lanes).subspan(1)) {
    lane.pages.assign(first.begin(), first.begin() + sequence.prompt_length / limits_.page_tokens);
    for (const int page : lane.pages) pool_.share(page);
  }
  if (source_pages > 0) batch_.sources.push_back({.sequence = sequence.id, .pages = sequence.source_pages});
  budget.source_tokens -= sequence.source_length;
  if (grows(sequence)) ++*budget.spare_pages;
  return true;
}

void Scheduler::schedule(Sequence& sequence, Budget& budget) {
  if (sequence.is_group() && sequence.computed >= sequence.prompt_length) {
    schedule_lanes(sequence, budget);
    return;
  }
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
                                                  .lanes = sequence.lanes,
                                                  .source_pages = sequence.source_pages,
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

void Scheduler::schedule_lanes(Sequence& group, Budget& budget) {
  const int lanes = group.lane_count();
  if ((group.awaited > 0 && !group.runs_ahead) || lanes > std::min(budget.tokens, budget.picks)) return;
  const std::size_t index = group.computed / limits_.page_tokens;
  for (Lane& lane : group.lanes) {
    if (lane.pages.size() == index) lane.pages.push_back(take_page(group));
  }
  batch_.chunks.push_back({.sequence = group.id,
                           .position = group.computed,
                           .generated = true,
                           .lanes = group.lanes,
                           .source_pages = group.source_pages,
                           .choices = lanes});
  budget.tokens -= lanes;
  budget.picks -= lanes;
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
  std::vector<int>& pages = sequence.lanes.front().pages;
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

// Younger sequences come later in the step, so none of them is in it yet.
bool Scheduler::preempt_after(const Sequence& sequence) {
  auto victim = std::prev(running_.end());
  while (victim->is_group()) --victim;
  if (&*victim == &sequence) return false;
  move_to(victim, State::kWaiting, waiting_.begin());
  ++preemptions_;
  return true;
}

void Scheduler::seat(Sequence& sequence) {
  promised_slots_ += sequence.width * sequence.lane_count();
  promised_sequences_ += sequence.width;
  promised_pages_ += sequence.promised_pages;
  for (Lane& lane : sequence.lanes) {
    lane.slot = free_slots_.back();
    free_slots_.pop_back();
  }
}

void Scheduler::unseat(Sequence& sequence) {
  promised_slots_ -= sequence.width * sequence.lane_count();
  promised_sequences_ -= sequence.width;
  promised_pages_ -= sequence.promised_pages;
  const auto give_up = [&](std::vector<int>& pages) {
    for (const int page : pages) pool_.release(page);
    pages.clear();
  };
  for (Lane& lane : sequence.lanes) {
    free_slots_.push_back(lane.slot);
    give_up(lane.pages);
  }
  give_up(sequence.source_pages);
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
    for (const int page : child->lanes.front().pages) pool_.share(page);
    for (const int page : child->source_pages) pool_.share(page);
  }
  return child;
}

}  // namespace unspool
