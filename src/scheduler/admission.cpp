// Which waiting sequences start to run. Parties queue for it, and a short request may pass the queue as a guest.

#include <algorithm>
#include <limits>
#include <utility>

#include "scheduler/scheduler.h"

namespace unspool {
namespace {

bool is_far_shorter(std::int64_t steps, int other_steps) { return steps <= other_steps / 4; }

}  // namespace

int Scheduler::steps_left(const Sequence& sequence) const {
  const int to_choose = sequence.max_length - std::max(sequence.next_pick, sequence.prompt_length);
  return std::max(1, to_choose) + std::max(0, sequence.known() - sequence.computed) / limits_.chunk_tokens;
}

void Scheduler::admit_waiting(Budget& budget) {
  while (Party* const party = next_in_line()) {
    const bool has_place = has_place_for(*party);
    if (has_place && admit(party->waiting.begin(), budget)) continue;
    while (admit_guest(budget, has_place)) {
    }
    return;
  }
}

Scheduler::Party* Scheduler::next_in_line() {
  const auto place = [](const Party& party) { return std::pair(party.running > 0, party.ticket); };
  Party* next = nullptr;
  for (auto& [id, party] : parties_) {
    if (!party.waiting.empty() && (next == nullptr || place(party) < place(*next))) next = &party;
  }
  return next;
}

// One free lane is enough for the widest sequence, since those that run can take turns. So can a party that has no lane
// with those that have several. Any more would hold pages without filling a step better.
bool Scheduler::has_place_for(const Party& party) const {
  const auto is_under = [&](int batches) {
    return wanted_lanes_ < batches * limits_.slots && wanted_sequences_ < batches * limits_.sequences;
  };
  const auto runs = [](const auto& entry) { return entry.second.running > 0; };
  return is_under(1) ||
         (party.running == 0 && is_under(2) && std::ranges::count_if(parties_, runs) < limits_.sequences);
}

// Guests must not keep the first in line from what it lacks. Each is then far shorter than all before it, so there soon
// comes a step without any. The same rule lets a short guest in where many longer ones run.
bool Scheduler::admit_guest(Budget& budget, bool first_lacks_room) {
  if (limits_.slots == 1) return false;  // A batch of one asks for one request after another.
  Party* shortest = nullptr;
  int steps = std::numeric_limits<int>::max();
  for (auto& [id, party] : parties_) {
    if (party.running > 0 || party.waiting.empty() || party.waiting.front().awaited > 0) continue;
    if (const int own = steps_left(party.waiting.front()); own < steps) {
      steps = own;
      shortest = &party;
    }
  }
  if (shortest == nullptr) return false;

  const auto outlasts = [&](const Sequence& other) { return is_far_shorter(steps, steps_left(other)); };
  const auto is_no_rival = [&](const Sequence& other) { return !other.is_guest || outlasts(other); };
  const bool is_limited = first_lacks_room || guests_ > limits_.sequences / 4;
  if (std::ranges::none_of(running_, outlasts) || (is_limited && !std::ranges::all_of(running_, is_no_rival))) {
    return false;
  }
  const auto guest = shortest->waiting.begin();
  guest->is_guest = true;
  const bool admitted = admit(guest, budget);
  guest->is_guest = admitted;
  return admitted;
}

bool Scheduler::admit(Queue::iterator waiting, Budget& budget) {
  Sequence& sequence = *waiting;
  // One that was pre-empted with a step in flight lost its slot, and with it the token that the step chose.
  if (sequence.awaited > 0) return false;
  if (sequence.source_length > 0 &&
      (sequence.source_length > budget.source_tokens || std::ssize(batch_.sources) == limits_.slots)) {
    return false;
  }
  if (!make_room(sequence, budget)) return false;

  cache_.start(sequence);
  if (limits_.states > 0) {
    std::vector<CachedSequence*> others;
    for (Sequence& other : running_) {
      if (other.is_behind()) others.push_back(&other);
    }
    cache_.mark_parting(sequence, others);
  }
  move_to(waiting, State::kRunning, running_.end());
  sequence.last_step = step_;
  sequence.party->ticket = next_ticket_++;
  if (sequence.source_length > 0) batch_.sources.push_back({.sequence = sequence.id, .pages = sequence.source_pages});
  budget.source_tokens -= sequence.source_length;
  if (budget.spare) budget.spare = *budget.spare + cache_.growth_of(sequence);
  return true;
}

bool Scheduler::make_room(const Sequence& sequence, Budget& budget) {
  // A spare page for each sequence that may still need one keeps the newcomer from being pre-empted at once. A guest
  // needs only those that are taken before it is gone.
  if (!budget.spare) {
    CacheRoom growth;
    for (const Sequence& other : running_) growth = growth + cache_.growth_of(other);
    budget.spare = growth;
  }
  const int stay = sequence.is_guest ? std::min(steps_left(sequence) - 1, limits_.page_tokens) : limits_.page_tokens;
  const CacheRoom spare{budget.spare->pages * stay / limits_.page_tokens,
                        budget.spare->window_pages * stay / limits_.page_tokens};
  const auto lacking_slots = [&] { return group_slots_ + sequence.group_slots() - limits_.slots; };
  const auto lacking = [&] { return cache_.lacking_to_start(sequence, sequence.borrows()) + spare; };
  if (lacking_slots() <= 0 && !lacking().any()) return true;
  if (!sequence.is_guest) return false;

  // No one is displaced where all together have too little.
  int slots = 0;
  CacheRoom room;
  for (const Sequence& other : running_) {
    if (!may_displace(sequence, other)) continue;
    slots += other.group_slots();
    room = room + cache_.freed_by(other, sequence.borrows());
  }
  if (lacking_slots() > slots || (lacking() - room).any()) return false;
  while (lacking_slots() > 0 || lacking().any()) {
    if (!displace_for(sequence, lacking_slots() > 0)) return false;
  }
  return true;
}

// A replay is work lost, so in a full KV cache only the shortest requests are worth one.
bool Scheduler::may_displace(const Sequence& guest, const Sequence& other) const {
  const std::int64_t steps = steps_left(guest);
  return other.last_step != step_ && other.computed >= other.safe_until &&
         is_far_shorter(other.is_group() ? steps : steps * steps, steps_left(other));
}

bool Scheduler::displace_for(const Sequence& guest, bool needs_slots) {
  for (auto victim = running_.end(); victim != running_.begin();) {
    --victim;
    if (!may_displace(guest, *victim) || (needs_slots && !victim->is_group())) continue;
    // It gets twice as far before the next time, so all its replays together cost at most twice its own work.
    victim->safe_until = victim->prompt_length + 2 * std::max(0, victim->computed - victim->prompt_length) + 1;
    preempt(victim);
    return true;
  }
  return false;
}

}  // namespace unspool
