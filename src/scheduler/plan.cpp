// How the scheduler fills a step.

#include <algorithm>
#include <utility>

#include "scheduler/scheduler.h"

namespace unspool {

const Scheduler::Batch& Scheduler::plan(std::span<const Draft> drafts) {
  batch_.copies = {};
  batch_.chunks.clear();
  batch_.sources.clear();
  ++step_;
  retire_spent();
  for (Sequence& sequence : running_) cache_.settle(sequence);
  for (Sequence& sequence : running_) cache_.catch_up(sequence);

  Budget budget{.tokens = limits_.step_tokens,
                .picks = limits_.step_picks,
                .lanes = limits_.slots,
                .sequences = limits_.sequences,
                .source_tokens = limits_.step_tokens};
  // All that fit come in, even with no tokens left for them: only then is it known which have little to compute.
  admit_waiting(budget);
  const std::vector<Sequence*> decoding = decode_order();
  if (backlog_leads_) schedule_backlog(budget);
  for (Sequence* const sequence : decoding) {
    if (sequence->state != State::kRunning) continue;  // It was pre-empted just now.
    const bool scheduled = sequence->is_group() ? schedule_beams(*sequence, budget) : schedule(*sequence, budget);
    if (scheduled) sequence->party->last_step = step_;
  }
  backlog_leads_ = !backlog_leads_ && !schedule_backlog(budget);
  for (const Draft& draft : drafts) schedule_draft(draft, budget);
  assign_slots();
  if (!batch_.chunks.empty()) cache_.take_copies(batch_.copies);
  return batch_;
}

// By age where all fit. Otherwise each party gets a lane before any gets another, and whoever sat out longest goes
// first.
std::vector<Scheduler::Sequence*> Scheduler::decode_order() {
  std::vector<Sequence*> order;
  order.reserve(running_.size());
  for (Sequence& sequence : running_) {
    if (!sequence.is_behind()) order.push_back(&sequence);
  }
  const bool all_fit = wanted_lanes_ <= std::min({limits_.slots, limits_.step_tokens, limits_.step_picks}) &&
                       wanted_sequences_ <= limits_.sequences;
  if (all_fit && guests_ == 0 && !backlog_leads_) return order;

  std::ranges::stable_sort(order, {}, &Sequence::last_step);
  for (Sequence* const sequence : order) sequence->party->ranked = 0;
  for (Sequence* const sequence : order) sequence->rank = sequence->party->ranked++;
  std::ranges::stable_sort(order, {},
                           [](const Sequence* each) { return std::pair(each->rank, each->party->last_step); });
  return order;
}

bool Scheduler::schedule_backlog(Budget& budget) {
  const int kept_back = std::max(0, budget.tokens - limits_.chunk_tokens);
  std::vector<Sequence*> queue;
  for (Sequence& sequence : running_) {
    if (sequence.is_behind()) queue.push_back(&sequence);
  }
  if (queue.empty()) return true;
  const Sequence* const oldest = queue.front();
  std::ranges::stable_sort(std::span(queue).subspan(oldest_was_passed_ ? 1 : 0), {},
                           [](const Sequence* each) { return each->known() - each->computed; });

  std::vector<const Sequence*> served;
  bool served_first = false;
  budget.tokens -= kept_back;
  for (Sequence* const sequence : queue) {
    if (budget.tokens == 0) break;
    if (sequence->state != State::kRunning) continue;  // It was pre-empted just now.
    const auto leads = [&](const Sequence* other) {
      return other == sequence || cache_.can_wait_for(*sequence, *other);
    };
    if (std::ranges::any_of(served, leads)) continue;
    Sequence* const leader = leader_of(*sequence, queue);
    if (leader != nullptr && schedule(*leader, budget)) {
      served.push_back(leader);
    } else if (sequence->state == State::kRunning && schedule(*sequence, budget)) {
      served.push_back(sequence);
    }
    if (sequence == queue.front()) served_first = !served.empty();
  }
  budget.tokens += kept_back;
  if (!served_first) return false;
  oldest_was_passed_ = queue.front() != oldest && oldest->is_behind();
  return true;
}

// Pages serve others as soon as they are full, but a state only at a snapshot. So a sequence gives its turn to the one
// that is furthest on the way to a snapshot for it.
Scheduler::Sequence* Scheduler::leader_of(const Sequence& sequence, std::span<Sequence* const> queue) const {
  if (limits_.states == 0) return nullptr;
  Sequence* leader = nullptr;
  for (Sequence* const other : queue) {
    const int to_beat = leader != nullptr ? leader->computed : sequence.computed;
    if (other->computed > to_beat && cache_.can_wait_for(sequence, *other)) leader = other;
  }
  return leader;
}

bool Scheduler::schedule(Sequence& sequence, Budget& budget) {
  if (budget.lanes == 0 || budget.sequences == 0 || sequence.paused) return false;
  // Only the host can fork, so a sequence that is about to fork waits for it.
  const bool runs_ahead = !sequence.held && sequence.width == 1 && sequence.beams.front().slot != kNoSlot;
  if (sequence.awaited > 0 && !runs_ahead) return false;
  const int start = sequence.computed;
  const int length = sequence.known() + sequence.awaited;
  const bool is_decode = start >= sequence.prompt_length;

  int end = std::min({is_decode ? length : sequence.prompt_length, most_computed(sequence),
                      start + std::min(budget.tokens, sequence.chunk_tokens), sequence.next_pick - 1 + budget.picks});
  if (end == sequence.prompt_length && end - start > 2 * limits_.tail_tokens) end -= limits_.tail_tokens;
  const auto scored = [&] { return std::max(0, std::min(end + 1, sequence.prompt_length) - sequence.next_pick); };
  const int choices = sequence.chooses ? sequence.width : 0;
  if (end == length && scored() + choices > budget.picks) --end;
  if (end <= start || !make_room_to_step(sequence, budget)) return false;
  end = cache_.extend(sequence, end);

  Chunk& chunk = batch_.chunks.emplace_back(Chunk{.sequence = sequence.id,
                                                  .position = start,
                                                  .is_decode = is_decode,
                                                  .beams = sequence.beams,
                                                  .source_pages = sequence.source_pages,
                                                  .first_scored = sequence.next_pick,
                                                  .scored = scored(),
                                                  .choices = end == length ? choices : 0,
                                                  .is_first = std::exchange(sequence.is_new, false),
                                                  .reused = std::exchange(sequence.reused, 0),
                                                  .snapshots = sequence.snapshots,
                                                  .is_long = sequence.is_long});
  if (sequence.awaited == 0) chunk.tokens = std::span(sequence.tokens).subspan(start, end - start);
  budget.tokens -= end - start;
  budget.picks -= chunk.scored + chunk.choices;
  --budget.lanes;
  --budget.sequences;
  sequence.last_step = step_;
  sequence.computed = end;
  sequence.reached = std::max(sequence.reached, end);
  sequence.next_pick = std::max(sequence.next_pick, end + 1);
  if (cache_.overdraws(sequence)) budget.is_overdrawn = true;
  if (chunk.choices > 0) ++sequence.awaited;
  return true;
}

bool Scheduler::schedule_beams(Sequence& group, Budget& budget) {
  const int beams = group.beam_count();
  if (group.held || budget.sequences == 0 || beams > std::min({budget.tokens, budget.picks, budget.lanes}))
    return false;
  if (!make_room_to_step(group, budget)) return false;
  cache_.extend(group, group.computed + 1);
  batch_.chunks.push_back({.sequence = group.id,
                           .position = group.computed,
                           .is_decode = true,
                           .beams = group.beams,
                           .source_pages = group.source_pages,
                           .choices = beams,
                           .is_long = group.is_long});
  budget.tokens -= beams;
  budget.picks -= beams;
  budget.lanes -= beams;
  --budget.sequences;
  group.last_step = step_;
  group.next_pick = ++group.computed + 1;
  ++group.awaited;
  return true;
}

bool Scheduler::make_room_to_step(const Sequence& sequence, const Budget& budget) {
  while (true) {
    const CacheRoom lacking = cache_.lacking_to_step(sequence, sequence.borrows());
    if (!lacking.any()) return true;
    if ((lacking.window_pages > 0 && budget.is_overdrawn) || !preempt_for(sequence)) return false;
  }
}

// The youngest goes, if it is younger. A group lacks pages only where it has lent them, and takes them back from any
// sequence. Where only groups run, they have counted on sharing window pages, and then the younger one goes too.
bool Scheduler::preempt_for(const Sequence& sequence) {
  const bool spares_groups = !std::ranges::all_of(running_, &Sequence::is_group);
  for (auto victim = running_.end(); victim != running_.begin();) {
    --victim;
    if (&*victim == &sequence && !(sequence.is_group() && spares_groups)) break;
    if ((victim->is_group() && spares_groups) || victim->last_step == step_) continue;
    preempt(victim);
    return true;
  }
  return sequence.is_guest && displace_for(sequence, false);
}

}  // namespace unspool
