#include "scheduler/scheduler.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <utility>

namespace unspool {
namespace {

/// Where memory is committed on first use, snapshots may take so many states beyond those of a full batch.
constexpr int kReadySnapshots = 16;

KvCache::Limits cache_limits(const Scheduler::Limits& limits) {
  return {.page_tokens = limits.page_tokens,
          .size = {.pages = limits.pages, .window_pages = limits.window_pages, .states = limits.states},
          .ready_pages = limits.ready_pages,
          .ready_states = limits.ready_pages < limits.pages ? limits.sequences + kReadySnapshots : limits.states,
          .window = limits.window,
          .chunk_tokens = limits.chunk_tokens,
          .snapshot_tokens = limits.snapshot_tokens,
          .prefix_cache = limits.prefix_cache};
}

KvCache::Extent extent_of(const Scheduler::Admission& admission) {
  return {static_cast<int>(admission.prompt.size()), admission.max_length, admission.source_length, admission.beams};
}

}  // namespace

Scheduler::Scheduler(const Limits& limits) : limits_(limits), cache_(cache_limits(limits)), free_slots_(limits.slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

std::int64_t Scheduler::most_pages(const Admission& admission, int page_tokens) {
  return KvCache::most_pages(extent_of(admission), page_tokens);
}

std::int64_t Scheduler::most_window_pages(const Admission& admission, const Limits& limits) {
  return KvCache::most_window_pages(extent_of(admission), limits.page_tokens, limits.window);
}

SequenceId Scheduler::add(Admission admission) {
  const int length = static_cast<int>(admission.prompt.size());
  Party& party = parties_[admission.party];
  if (party.sequences++ == 0) {
    party.id = admission.party;
    party.ticket = next_ticket_++;
  }
  Sequence& sequence = party.waiting.emplace_back();
  static_cast<CachedSequence&>(sequence) = {.cache_scope = std::move(admission.cache_scope),
                                            .tokens = std::move(admission.prompt),
                                            .prompt_length = length,
                                            .max_length = admission.max_length,
                                            .source_length = admission.source_length,
                                            .width = admission.width,
                                            .is_long = limits_.short_context > 0 && length > limits_.short_context,
                                            .caches_output = admission.caches_output,
                                            .next_pick = admission.score_prompt ? 1 : length,
                                            .beams = std::vector<Beam>(admission.beams)};
  sequence.id = next_id_++;
  sequence.party = &party;
  sequence.chooses = admission.chooses;
  sequence.chunk_tokens = admission.chunk_tokens;
  assert(!sequence.is_group() || most_computed(sequence) == sequence.max_length - 1);
  assert(sequence.next_pick < sequence.max_length);
  by_id_.emplace(sequence.id, std::prev(party.waiting.end()));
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
      cache_.settle(parent);  // While its pages are its own.
      wanted_lanes_ -= parent.width - 1;
      wanted_sequences_ -= parent.width - 1;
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
    if (first) cache_.drop_fork_states(*child);
    lengthen(child);
  }
  return children;
}

void Scheduler::take_back(SequenceId id) {
  const auto sequence = by_id_.at(id);
  assert(sequence->awaited == 1 && sequence->state != State::kSpent);
  sequence->answer();
  sequence->next_pick = sequence->known();
  if (sequence->state == State::kRunning) preempt(sequence);
}

void Scheduler::release(SequenceId id) {
  const auto sequence = by_id_.at(id);
  if (sequence->state == State::kRunning) unseat(*sequence);
  Party& party = *sequence->party;
  queue_of(*sequence).erase(sequence);
  by_id_.erase(id);
  if (--party.sequences == 0) parties_.erase(parties_.find(party.id));
}

Scheduler::Queue& Scheduler::queue_of(const Sequence& sequence) {
  if (sequence.state == State::kWaiting) return sequence.party->waiting;
  return sequence.state == State::kRunning ? running_ : spent_;
}

void Scheduler::move_to(Queue::iterator sequence, State state, Queue::iterator before) {
  if (sequence->state == State::kRunning) unseat(*sequence);
  Queue& from = queue_of(*sequence);
  sequence->state = state;
  queue_of(*sequence).splice(before, from, sequence);
  if (state == State::kRunning) seat(*sequence);
}

void Scheduler::seat(Sequence& sequence) {
  wanted_lanes_ += sequence.width * sequence.beam_count();
  wanted_sequences_ += sequence.width;
  group_slots_ += sequence.group_slots();
  guests_ += sequence.is_guest ? 1 : 0;
  ++sequence.party->running;
  if (!sequence.is_group()) return;
  for (auto other = running_.rbegin(); std::ssize(free_slots_) < sequence.beam_count(); ++other) {
    if (!other->is_group()) free_slot(other->beams.front());
  }
  for (Beam& beam : sequence.beams) beam.slot = take_slot();
}

void Scheduler::unseat(Sequence& sequence) {
  wanted_lanes_ -= sequence.width * sequence.beam_count();
  wanted_sequences_ -= sequence.width;
  group_slots_ -= sequence.group_slots();
  guests_ -= std::exchange(sequence.is_guest, false) ? 1 : 0;
  --sequence.party->running;
  for (Beam& beam : sequence.beams) free_slot(beam);
  cache_.give_up(sequence);
}

void Scheduler::preempt(Queue::iterator sequence) {
  move_to(sequence, State::kWaiting, sequence->party->waiting.begin());
  if (sequence->is_group()) sequence->next_pick = std::min(sequence->next_pick, sequence->prompt_length);
  ++preemptions_;
  sequence->party->ticket = -preemptions_;  // The head of the line.
}

// Nothing that was computed for a short sequence is right for a long one.
void Scheduler::lengthen(Queue::iterator sequence) {
  if (limits_.short_context == 0 || sequence->is_long || sequence->known() <= limits_.short_context) return;
  if (sequence->state == State::kRunning) preempt(sequence);
  sequence->is_long = true;
}

// The token at max_length - 1 is never computed: nothing follows it.
int Scheduler::most_computed(const Sequence& sequence) const {
  const bool is_short = limits_.short_context > 0 && !sequence.is_long;
  return is_short ? std::min(sequence.max_length - 1, limits_.short_context) : sequence.max_length - 1;
}

void Scheduler::free_slot(Beam& beam) {
  if (beam.slot != kNoSlot) free_slots_.push_back(std::exchange(beam.slot, kNoSlot));
}

int Scheduler::take_slot() {
  const int slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

// Comes last in a step, when it is known who sits it out and so reads no slot.
void Scheduler::assign_slots() {
  auto other = running_.begin();
  for (Sequence& sequence : running_) {
    if (sequence.last_step != step_ || sequence.beams.front().slot != kNoSlot) continue;
    for (; free_slots_.empty() && other != running_.end(); ++other) {
      if (!other->is_group() && other->last_step != step_) free_slot(other->beams.front());
    }
    if (!free_slots_.empty()) sequence.beams.front().slot = take_slot();
  }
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
  const auto child = queue_of(*parent).insert(std::next(parent), *parent);
  child->id = next_id_++;
  child->beams.front().slot = kNoSlot;
  ++child->party->sequences;
  by_id_.emplace(child->id, child);
  if (child->state == State::kRunning) {
    seat(*child);
    cache_.fork(*parent, *child);
  }
  return child;
}

}  // namespace unspool
