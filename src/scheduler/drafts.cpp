// Drafts get what a step has left over. A sequence counts none of its draft as computed until keep_draft(), so a
// rejected token leaves only a KV cache entry that the next step overwrites, and a state to replace by a snapshot.

#include <algorithm>

#include "scheduler/scheduler.h"

namespace unspool {

int Scheduler::draft_room(SequenceId id) const {
  const Sequence& sequence = *by_id_.at(id);
  if (sequence.state != State::kRunning || sequence.is_behind() || sequence.is_group()) return 0;
  const int room = std::max(0, most_computed(sequence) - sequence.known() - sequence.awaited);
  return limits_.states > 0 ? std::min(room, cache_.free_room().states) : room;
}

void Scheduler::schedule_draft(const Draft& draft, Budget& budget) {
  const auto chunk = std::ranges::find(batch_.chunks, draft.sequence, &Chunk::sequence);
  if (chunk == batch_.chunks.end() || !chunk->is_decode || chunk->tokens.empty() || chunk->choices != 1) return;
  Sequence& sequence = *by_id_.at(draft.sequence);
  const int wanted = std::min({static_cast<int>(draft.tokens.size()), most_computed(sequence) - sequence.computed,
                               budget.tokens, budget.picks});
  // Every running sequence may need a page before this draft's come back.
  const int count = cache_.extend_by_draft(sequence, wanted, static_cast<int>(running_.size()));
  if (count == 0) return;
  chunk->draft = std::span(draft.tokens).first(count);
  chunk->snapshots = sequence.snapshots;
  budget.tokens -= count;
  budget.picks -= count;
  sequence.held = true;
}

void Scheduler::keep_draft(SequenceId id, std::span<const TokenId> accepted) {
  Sequence& sequence = *by_id_.at(id);
  sequence.tokens.insert(sequence.tokens.end(), accepted.begin(), accepted.end());
  sequence.next_pick += static_cast<int>(accepted.size());
  if (sequence.state != State::kRunning) return;  // It was pre-empted meanwhile.
  sequence.computed = sequence.known();
  sequence.reached = std::max(sequence.reached, sequence.computed);
  cache_.trim_draft(sequence);
}

}  // namespace unspool
