// Drafts get what a step has left over. A sequence counts none of its draft as computed until keep_draft(), so a
// rejected token leaves only a KV cache entry that the next step overwrites.

#include <algorithm>

#include "base/arithmetic.h"
#include "scheduler/scheduler.h"

namespace unspool {

int Scheduler::draft_room(SequenceId id) const {
  const Sequence& sequence = *by_id_.at(id);
  if (sequence.state != State::kRunning || sequence.is_behind() || sequence.is_group()) return 0;
  return std::max(0, sequence.max_length - 1 - sequence.known() - sequence.awaited);
}

void Scheduler::schedule_draft(const Draft& draft, Budget& budget) {
  const auto chunk = std::ranges::find(batch_.chunks, draft.sequence, &Chunk::sequence);
  if (chunk == batch_.chunks.end() || !chunk->is_decode || chunk->tokens.empty() || chunk->choices != 1) return;
  Sequence& sequence = *by_id_.at(draft.sequence);
  int count = std::min({static_cast<int>(draft.tokens.size()), sequence.max_length - 1 - sequence.computed,
                        budget.tokens, budget.picks});

  std::vector<int>& pages = sequence.beams.front().pages;
  const auto room = [&] { return static_cast<int>(pages.size()) * limits_.page_tokens - sequence.computed; };
  // Every running sequence may need a page before this draft's come back.
  while (room() < count && pool_.has_empty_page() && unpromised_pages() > std::ssize(running_)) {
    pages.push_back(pool_.allocate());
  }
  count = std::min(count, room());
  if (count == 0) return;
  chunk->draft = std::span(draft.tokens).first(count);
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
  std::vector<int>& pages = sequence.beams.front().pages;
  for (; std::ssize(pages) > ceil_div(sequence.computed, limits_.page_tokens); pages.pop_back()) {
    pool_.release(pages.back());
  }
}

}  // namespace unspool
