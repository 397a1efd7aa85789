#include "scheduler/scheduler.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"

namespace unspool {

Scheduler::Scheduler(const Limits& limits)
    : limits_(limits), pool_(limits.pages, limits.ready_pages), free_slots_(limits.slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

std::int64_t Scheduler::most_pages(const Admission& admission, int page_tokens) {
  const std::int64_t shared =
      std::min<std::int64_t>(std::ssize(admission.prompt), admission.max_length - 1) / page_tokens;
  const std::int64_t own = ceil_div(admission.max_length - 1, page_tokens) - shared;
  return ceil_div(admission.source_length, page_tokens) + shared + own * admission.beams;
}

SequenceId Scheduler::add(Admission admission) {
  const int length = static_cast<int>(admission.prompt.size());
  const int promised = admission.beams > 1 ? static_cast<int>(most_pages(admission, limits_.page_tokens)) : 0;
  const Sequence& sequence = waiting_.emplace_back(Sequence{.id = next_id_++,
                                                            .tokens = std::move(admission.prompt),
                                                            .prompt_length = length,
                                                            .max_length = admission.max_length,
                                                            .width = admission.width,
                                                            .source_length = admission.source_length,
                                                            .chooses = admission.chooses,
                                                            .next_pick = admission.score_prompt ? 1 : length,
                                                            .beams = std::vector<Beam>(admission.beams),
                                                            .promised_pages = promised});
  assert(sequence.next_pick < sequence.max_length);
  by_id_.emplace(sequence.id, std::prev(waiting_.end()));
  return sequence.id;
}

std::vector<SequenceId> Scheduler::advance(std::span<const SequenceId> parents, std::span<const Move> moves) {
  for (const SequenceId id : parents) {
    if (std::ranges::find(moves, id, &Move::parent) == moves.end()) {
      release(id);
      continue;
    }
    Sequence& parent = *by_id_.at(id);
    parent.answer();
    if (parent.state == State::kRunning) {
      trade_pages(parent);  // While they are its own.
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

void Scheduler::seat(Sequence& sequence) {
  promised_slots_ += sequence.width * sequence.beam_count();
  promised_sequences_ += sequence.width;
  promised_pages_ += sequence.promised_pages;
  for (Beam& beam : sequence.beams) {
    beam.slot = free_slots_.back();
    free_slots_.pop_back();
  }
}

void Scheduler::unseat(Sequence& sequence) {
  trade_pages(sequence);
  promised_slots_ -= sequence.width * sequence.beam_count();
  promised_sequences_ -= sequence.width;
  promised_pages_ -= sequence.promised_pages;
  const auto give_up = [&](std::vector<int>& pages) {
    // From the end, so that the prefix cache evicts in that order.
    for (; !pages.empty(); pages.pop_back()) pool_.release(pages.back());
  };
  for (Beam& beam : sequence.beams) {
    free_slots_.push_back(beam.slot);
    give_up(beam.pages);
  }
  give_up(sequence.source_pages);
  sequence.computed = 0;
  sequence.cached_pages = 0;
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
    for (const int page : child->beams.front().pages) pool_.share(page);
    for (const int page : child->source_pages) pool_.share(page);
  }
  return child;
}

}  // namespace unspool
