#pragma once

// The KV cache's manager. It has a pool for each cache group (backend/cache_groups.h), indexes prompts and evicts them.
// It says what a sequence lacks, and leaves it to the scheduler who waits or is pre-empted.
//
//   kv_cache.cpp   a sequence's start, steps, forks and end, and its full pages
//   window.cpp     its window pages
//   states.cpp     its recurrent state, and where that gets snapshots
//   reuse.cpp      finds, enters and evicts prompts in the prefix cache

#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "scheduler/kv_cache/cached_sequence.h"
#include "scheduler/kv_cache/page_pool.h"
#include "scheduler/kv_cache/prefix_cache.h"

namespace unspool {

/// So much of each cache group.
struct CacheRoom {
  int pages = 0;
  int window_pages = 0;
  int states = 0;

  bool any() const { return pages > 0 || window_pages > 0 || states > 0; }
  bool operator==(const CacheRoom&) const = default;
  CacheRoom operator+(const CacheRoom& other) const {
    return {pages + other.pages, window_pages + other.window_pages, states + other.states};
  }
  CacheRoom operator-(const CacheRoom& other) const {
    return {pages - other.pages, window_pages - other.window_pages, states - other.states};
  }
};

/// A sequence takes its states and the full pages of its tokens when it starts. Window pages, and a group's later full
/// pages, are only promised then. Steps run in order, so what is given back may go out again while a step that uses it
/// is in flight.
class KvCache {
 public:
  /// As in Scheduler::Limits.
  struct Limits {
    int page_tokens = 0;
    CacheRoom size;
    int ready_pages = 0;
    int ready_states = 0;
    int window = 0;
    int chunk_tokens = 0;
    int snapshot_tokens = 0;
    bool prefix_cache = false;
  };

  struct Copy {
    int from = 0;
    int to = 0;
  };

  /// To be made in order, before anything else in a step.
  struct Copies {
    std::vector<Copy> pages;
    std::vector<Copy> window_pages;
    std::vector<Copy> states;
  };

  /// How far a sequence may get.
  struct Extent {
    int prompt_length = 0;
    int max_length = 0;
    int source_length = 0;
    int beams = 1;
  };

  explicit KvCache(const Limits& limits);

  /// The most that a sequence needs at once, with its source and all its beams.
  static std::int64_t most_pages(const Extent& extent, int page_tokens);
  static std::int64_t most_window_pages(const Extent& extent, int page_tokens, int window);

  /// What no sequence holds, with what the prefix cache keeps.
  CacheRoom free_room() const { return {pages_.free_pages(), window_.free_pages(), states_.free_pages()}; }
  int idle_pages() const { return pages_.idle_pages(); }

  /// How many of its tokens the prefix cache would supply at its start.
  int cached_length(const CachedSequence& sequence) const {
    return static_cast<int>(find_prefix(sequence).pages.size()) * limits_.page_tokens;
  }

  /// Negative where there is room to spare. One that `borrows` may take what was promised to others.
  CacheRoom lacking_to_start(const CachedSequence& sequence, bool borrows) const;
  /// For its next position.
  CacheRoom lacking_to_step(const CachedSequence& sequence, bool borrows) const;
  /// A page of each group in which it may come to need more than it holds or was promised.
  CacheRoom growth_of(const CachedSequence& sequence) const;
  /// The most that its end would give to one that borrows, or that does not.
  CacheRoom freed_by(const CachedSequence& sequence, bool borrows) const;
  /// Whether its chunk took window pages beyond its own share. They come back in the next step.
  bool overdraws(const CachedSequence& sequence) const;

  /// Takes what it starts with, and skips what the prefix cache has.
  void start(CachedSequence& sequence);
  /// Enters what earlier steps computed of its prompt in the prefix cache, and gives back the window pages that it has
  /// passed. It must have no chunk in a step that is still being planned.
  void settle(CachedSequence& sequence);
  /// For a settled sequence: skips what others have entered since its start.
  void catch_up(CachedSequence& sequence);
  /// Takes what a chunk up to `end` writes, and gives how far that is: to the next position at least, for which it must
  /// lack nothing.
  int extend(CachedSequence& sequence, int end);
  /// Takes what a draft after its chunk writes, and gives how many of `count` tokens that is. It evicts no page, and
  /// leaves `kept_pages` in each group.
  int extend_by_draft(CachedSequence& sequence, int count, int kept_pages);
  /// Rolls back what its draft wrote beyond `computed`.
  void trim_draft(CachedSequence& sequence);
  /// `child` is a copy of the settled `parent`.
  void fork(CachedSequence& parent, CachedSequence& child);
  /// For the forks that were not made.
  void drop_fork_states(CachedSequence& sequence);
  void give_up(CachedSequence& sequence);

  /// Has the sequence, and whichever of `others` shares most of its prompt, keep a snapshot where the two part.
  void mark_parting(CachedSequence& sequence, std::span<CachedSequence* const> others) const;
  /// Whether `other` is at work on what would let the sequence skip ahead.
  bool can_wait_for(const CachedSequence& sequence, const CachedSequence& other) const;

  /// Hands over the copies that the next step must make.
  void take_copies(Copies& copies);

 private:
  using Beam = CachedSequence::Beam;

  /// The prefix cache's pages that follow a sequence's cached ones.
  struct Match {
    /// As far as the last boundary at which the other groups have what it takes to go on.
    std::vector<int> pages;
    /// The length at which the prompt leaves the tree.
    int branch = 0;
  };

  static Extent extent_of(const CachedSequence& sequence);
  int pages_for(int tokens) const { return ceil_div(tokens, limits_.page_tokens); }
  /// Below 0 while some borrow.
  CacheRoom unpromised() const { return free_room() - promised_; }
  int first_pages_of(const CachedSequence& sequence) const;
  int take_page(CachedSequence& sequence);
  int unowned_pages(const CachedSequence& sequence, const PagePool& pool, std::vector<int> Beam::*table) const;
  void unshare(PagePool& pool, int& page, std::vector<Copy>& copies);

  // In window.cpp.
  bool has_window() const { return limits_.window > 0; }
  int first_window_page(int position) const;
  int window_share(const CachedSequence& sequence) const;
  int first_lasting_page(const CachedSequence& sequence) const;
  int listed_window_pages(const CachedSequence& sequence) const;
  int window_pages_to_start(const CachedSequence& sequence, std::span<const int> prefix, bool borrows) const;
  bool window_may_grow(const CachedSequence& sequence) const;
  void renew_window_promise(CachedSequence& sequence);
  void set_window_promise(CachedSequence& sequence, int pages);
  int extend_window(CachedSequence& sequence, int end);
  void release_window_page(CachedSequence& sequence, int index);
  void pass_window_pages(CachedSequence& sequence);
  void give_up_window_pages(CachedSequence& sequence);

  // In states.cpp.
  bool has_states() const { return limits_.size.states > 0; }
  void take_states(CachedSequence& sequence, int snapshot);
  void restore(CachedSequence& sequence, int snapshot);
  int last_snapshot_length(const CachedSequence& sequence) const;
  std::vector<int> snapshot_lengths(const CachedSequence& sequence) const;
  void take_snapshots(CachedSequence& sequence, int end);
  int take_draft_snapshots(CachedSequence& sequence, int count);
  void drop_draft_snapshots(CachedSequence& sequence);
  void enter_snapshots(CachedSequence& sequence);
  bool will_snapshot_for(const CachedSequence& sequence, const CachedSequence& other) const;

  // In reuse.cpp.
  int cacheable_pages(const CachedSequence& sequence) const;
  int skippable_pages(const CachedSequence& sequence) const;
  std::span<const TokenId> tokens_of_page(const CachedSequence& sequence, int index) const;
  static int last_cached_page(const CachedSequence& sequence);
  Match find_prefix(const CachedSequence& sequence) const;
  void skip_prefix(CachedSequence& sequence, const Match& match);
  void enter_pages(CachedSequence& sequence);
  /// Evicts if it must.
  int allocate(PagePool& pool);
  void evict(PagePool& pool);

  Limits limits_;
  PagePool pages_, window_, states_;
  PrefixCache prefixes_;
  CacheRoom promised_;
  /// The part of `promised_` that groups can count on. The others' promises only hold newcomers back.
  int window_pages_of_groups_ = 0;
  int draft_states_ = 0;
  Copies copies_;
};

}  // namespace unspool
