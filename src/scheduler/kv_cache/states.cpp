// A sequence's recurrent state. That cannot be rolled back, so whatever goes on from an earlier token needs a snapshot
// from there. Each costs as much as thousands of tokens of pages, so a prompt gets few.

#include <algorithm>
#include <utility>

#include "scheduler/kv_cache/kv_cache.h"

namespace unspool {
namespace {

/// The most snapshots that a prompt gets for its length alone.
constexpr int kMostIntervals = 4;

/// How many of their first tokens the two compute alike, up to `most`.
int common_length(const CachedSequence& one, const CachedSequence& other, int most) {
  if (one.is_long != other.is_long || one.cache_scope != other.cache_scope) return 0;
  const auto prompt = std::span(one.tokens).first(std::min({most, one.prompt_length, other.prompt_length}));
  return static_cast<int>(std::ranges::mismatch(prompt, other.tokens).in1 - prompt.begin());
}

}  // namespace

void KvCache::take_states(CachedSequence& sequence, int snapshot) {
  if (!has_states()) return;
  // It is evicted last, and then needs no copy.
  if (snapshot != kNoPage) {
    states_.share(snapshot);
    states_.release(snapshot);
  }
  Beam& first = sequence.beams.front();
  first.state = allocate(states_);
  if (snapshot != kNoPage && snapshot != first.state) restore(sequence, snapshot);
  for (Beam& beam : std::span(sequence.beams).subspan(1)) beam.state = allocate(states_);
  while (std::ssize(sequence.fork_states) < sequence.width - 1) sequence.fork_states.push_back(allocate(states_));
}

// The copy comes before whatever else may be written to the snapshot, so that need not be held.
void KvCache::restore(CachedSequence& sequence, int snapshot) {
  copies_.states.push_back({.from = snapshot, .to = sequence.beams.front().state});
  states_.share(snapshot);
  states_.release(snapshot);
}

void KvCache::drop_fork_states(CachedSequence& sequence) {
  for (const int state : std::exchange(sequence.fork_states, {})) states_.release(state);
}

// Half a page before the end at least: a chat's next turn, or an editor's next keystroke, changes the last few tokens.
int KvCache::last_snapshot_length(const CachedSequence& sequence) const {
  const int pages = std::max(0, sequence.prompt_length - ceil_div(limits_.page_tokens, 2)) / limits_.page_tokens;
  return std::min(pages, cacheable_pages(sequence)) * limits_.page_tokens;
}

// Those after `computed`, the most useful first. Some may come twice.
std::vector<int> KvCache::snapshot_lengths(const CachedSequence& sequence) const {
  const int last = last_snapshot_length(sequence);
  if (last <= sequence.computed) return {};
  std::vector<int> lengths = sequence.partings;
  lengths.push_back(std::min(sequence.branch, last));
  lengths.push_back(last);
  int interval = pages_for(limits_.snapshot_tokens) * limits_.page_tokens;
  while (last / interval > kMostIntervals) interval *= 2;
  for (int count = (last - interval / 2) / interval; count > 0; --count) lengths.push_back(count * interval);
  std::erase_if(lengths, [&](int length) { return length <= sequence.computed; });
  return lengths;
}

void KvCache::take_snapshots(CachedSequence& sequence, int end) {
  if (!has_states()) return;
  using Snapshot = CachedSequence::Snapshot;
  for (const int length : snapshot_lengths(sequence)) {
    if (length > end || states_.free_pages() == 0 ||
        std::ranges::count(sequence.snapshots, length, &Snapshot::length)) {
      continue;
    }
    sequence.snapshots.push_back({.length = length, .state = allocate(states_)});
  }
  std::ranges::sort(sequence.snapshots, {}, &Snapshot::length);
}

void KvCache::enter_snapshots(CachedSequence& sequence) {
  if (sequence.snapshots.empty() || sequence.snapshots.front().length > sequence.prompt_length) return;
  for (const auto& [length, state] : std::exchange(sequence.snapshots, {})) {
    const int page = sequence.beams.front().pages[length / limits_.page_tokens - 1];
    if (int& snapshot = prefixes_.node(page).snapshot; snapshot == kNoPage) {
      snapshot = state;
      states_.keep(state, page);
    }
    states_.release(state);
  }
}

// Old prompts come to fill every spare state, so drafts may evict them from half.
int KvCache::take_draft_snapshots(CachedSequence& sequence, int count) {
  int taken = 0;
  for (; taken < count && (states_.has_empty_page() || states_.idle_pages() > draft_states_ + 1); ++taken) {
    sequence.snapshots.push_back({.length = sequence.computed + taken, .state = allocate(states_)});
    ++draft_states_;
  }
  return taken;
}

void KvCache::drop_draft_snapshots(CachedSequence& sequence) {
  for (const CachedSequence::Snapshot& snapshot : sequence.snapshots) states_.release(snapshot.state);
  draft_states_ -= static_cast<int>(sequence.snapshots.size());
  sequence.snapshots.clear();
}

void KvCache::mark_parting(CachedSequence& sequence, std::span<CachedSequence* const> others) const {
  CachedSequence* closest = nullptr;
  int parting = sequence.computed;
  for (CachedSequence* const other : others) {
    const int most = std::min(last_snapshot_length(sequence), last_snapshot_length(*other));
    const int length = common_length(sequence, *other, most) / limits_.page_tokens * limits_.page_tokens;
    if (length <= std::max(parting, other->computed)) continue;
    closest = other;
    parting = length;
  }
  if (closest == nullptr) return;
  sequence.partings.push_back(parting);
  if (std::ranges::count(closest->partings, parting) == 0) closest->partings.push_back(parting);
}

bool KvCache::will_snapshot_for(const CachedSequence& sequence, const CachedSequence& other) const {
  std::vector<int> lengths = states_.free_pages() > 0 ? snapshot_lengths(other) : std::vector<int>();
  for (const CachedSequence::Snapshot& snapshot : other.snapshots) lengths.push_back(snapshot.length);
  const int common = common_length(sequence, other, skippable_pages(sequence) * limits_.page_tokens);
  return std::ranges::any_of(lengths, [&](int length) { return length > sequence.computed && length <= common; });
}

}  // namespace unspool
