#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "scheduler/kv_cache/page_pool.h"
#include "unspool/token.h"

namespace unspool {

/// Never used twice.
using SequenceId = std::int64_t;

/// Decides which tokens each step computes, and in which cache pages. There is no clock here, and no device.
///
/// Every sequence that generates gets its token first. Prompts share the rest of the step, the shortest first, but the
/// oldest leads at least every other step. The youngest sequence gives up its pages when they run out, to be computed
/// again later. A prompt's full pages stay in the prefix cache, where they serve others from the next step on.
///
/// plan() may run ahead of advance(): a sequence then goes on from a token that only the device knows yet.
///
/// A sequence may be a group of lanes, which step together after their prompt. What a lane computes is not known here,
/// so a group cannot be computed again: all its pages are promised when it is admitted, and it is never pre-empted.
class Scheduler {
 public:
  struct Limits {
    int page_tokens = 0;
    int pages = 0;
    int step_tokens = 0;
    int step_picks = 0;
    /// The most lanes that run at once. A sequence that is no group has one.
    int slots = 0;
    /// The most sequences that run at once, where a group counts as one.
    int sequences = slots;
    /// The most tokens of a step that go to prompts and replays.
    int chunk_tokens = step_tokens;
    bool prefix_cache = false;
    /// As in PagePool.
    int ready_pages = pages;
  };

  struct Lane {
    int slot = 0;
    std::vector<int> pages;
  };

  struct Admission {
    std::vector<TokenId> prompt;
    /// The most tokens, with the prompt. The pages must hold all but one, and there must be a token to score or choose.
    int max_length = 0;
    /// How many tokens to choose after the prompt, one for each fork. Within `sequences` and a step's picks.
    int width = 1;
    bool score_prompt = false;
    /// The tokens of a source, which has pages of its own. No more than a step's tokens.
    int source_length = 0;
    /// More than one makes a group, whose width is 1. No more than the slots, or a step's tokens or picks.
    int lanes = 1;
    /// False leaves the token after the prompt unchosen, and `max_length` must end with that one.
    bool chooses = true;
  };

  /// One sequence's part of a step. Its views hold until the scheduler is next called.
  struct Chunk {
    SequenceId sequence = 0;
    int position = 0;
    /// Empty where the chunk is the one token that an earlier step leaves in the slot of each lane.
    std::span<const TokenId> tokens;
    /// Whether the tokens were generated. A chunk never mixes those with the prompt.
    bool generated = false;
    /// The prompt is computed in the first. All of them start with the pages that the prompt fills.
    std::span<const Lane> lanes;
    std::span<const int> source_pages;
    /// The prompt's tokens at these positions are scored, each from the logits of the token before it.
    int first_scored = 0;
    int scored = 0;
    /// How many tokens to choose after the chunk's last, in a group one for each lane that runs. advance() must answer
    /// them, or for a group go_on().
    int choices = 0;
    /// Whether no chunk of the sequence came before.
    bool is_first = false;
    /// How many of the prompt's tokens the prefix cache supplied since the last chunk. A replay counts none twice.
    int reused = 0;
    /// Computed after `tokens`, each with one more choice after it. keep_draft() must then come before advance().
    std::span<const TokenId> draft;
  };

  /// A guess at the tokens that follow a sequence's last.
  struct Draft {
    SequenceId sequence = 0;
    std::vector<TokenId> tokens;
  };

  struct Copy {
    int from = 0;
    int to = 0;
  };

  struct Source {
    SequenceId sequence = 0;
    std::span<const int> pages;
  };

  struct Batch {
    /// Made first, in order.
    std::vector<Copy> copies;
    std::vector<Chunk> chunks;
    /// Of the sequences that this step admits. They have a step's tokens to themselves.
    std::vector<Source> sources;
  };

  struct Move {
    SequenceId parent = 0;
    TokenId token = 0;
  };

  explicit Scheduler(const Limits& limits);

  /// The most pages that a sequence takes, with its source and all its lanes. The cache must have that many.
  static std::int64_t most_pages(const Admission& admission, int page_tokens);

  SequenceId add(Admission admission);

  /// The next step. It is empty only where nothing can run before advance() or release().
  ///
  /// A sequence whose last token is known and in the step gets as much of its draft as fits in what all others leave,
  /// without a page being evicted. It then does not run ahead. The batch views `drafts`, one at most for a sequence.
  const Batch& plan(std::span<const Draft> drafts = {});

  /// The longest draft that the sequence could use once its open choices are answered.
  int draft_room(SequenceId id) const;
  /// Extends a sequence by the start of its draft, and rolls back the rest. The choice after `accepted` stays open.
  void keep_draft(SequenceId id, std::span<const TokenId> accepted);

  /// Answers the oldest open choice of each of `parents`. A parent that `moves` names once is extended, one named again
  /// is forked, and one not named is released. Returns each move's sequence: a parent's first move keeps its id.
  std::vector<SequenceId> advance(std::span<const SequenceId> parents, std::span<const Move> moves);

  /// Answers the oldest open step of a group.
  void go_on(SequenceId group) { by_id_.at(group)->answer(); }

  /// Keeps a sequence from running ahead of its one open choice. The views of a batch stay valid.
  void hold(SequenceId id) { by_id_.at(id)->held = true; }

  void release(SequenceId id);

  /// Pages that no sequence holds, and those of them that the prefix cache keeps.
  int free_pages() const { return pool_.free_pages(); }
  int cached_pages() const { return pool_.prefixes().idle_pages(); }
  int running() const { return static_cast<int>(running_.size() + spent_.size()); }
  int running_lanes() const { return promised_slots_; }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  std::int64_t preemptions() const { return preemptions_; }

 private:
  /// A spent sequence has had its last step planned, and holds neither slot nor pages.
  enum class State { kWaiting, kRunning, kSpent };

  struct Sequence {
    SequenceId id = 0;
    State state = State::kWaiting;
    std::vector<TokenId> tokens;
    int prompt_length = 0;
    int max_length = 0;
    int width = 1;
    int source_length = 0;
    bool chooses = true;
    bool held = false;
    /// Choices that were planned and have not been answered.
    int awaited = 0;
    /// Positions below this are in the cache once the planned steps have run.
    int computed = 0;
    /// The first position whose token no planned step scores or chooses. Replay asks for nothing twice.
    int next_pick = 0;
    std::vector<Lane> lanes;
    std::vector<int> source_pages;
    /// For a group: the pages that it may still take.
    int promised_pages = 0;
    /// How many of its first pages are in the prefix cache.
    int cached_pages = 0;
    /// The most that `computed` has been.
    int reached = 0;
    /// How many were admitted before it while it waited for slots.
    int passes = 0;
    /// For its next Chunk.
    bool is_new = true;
    int reused = 0;

    int known() const { return static_cast<int>(tokens.size()); }
    int lane_count() const { return static_cast<int>(lanes.size()); }
    bool is_group() const { return lanes.size() > 1; }
    /// Whether it has a prompt or a replay to compute, and not just its next token.
    bool is_behind() const { return computed < prompt_length || computed < known() - 1; }
    int last_cached_page() const {
      return cached_pages == 0 ? PrefixCache::kNoPage : lanes.front().pages[cached_pages - 1];
    }
    void answer() {
      --awaited;
      held = false;
    }
  };
  using Queue = std::list<Sequence>;

  struct Budget {
    int tokens = 0;
    int picks = 0;
    int source_tokens = 0;
    /// Pages that admission leaves to the running sequences. Counted when first needed.
    std::optional<int> spare_pages;
  };

  int unpromised_pages() const { return pool_.free_pages() - promised_pages_; }
  Queue& queue_of(State state);
  void move_to(Queue::iterator sequence, State state, Queue::iterator before);
  void seat(Sequence& sequence);
  void unseat(Sequence& sequence);
  void retire_spent();
  Queue::iterator fork(Queue::iterator parent);

  // In plan.cpp.
  bool may_grow(const Sequence& sequence) const;
  bool admit_next(Budget& budget);
  bool admit(Queue::iterator waiting, Budget& budget);
  void schedule_backlog(Budget& budget);
  bool schedule(Sequence& sequence, Budget& budget);
  void schedule_lanes(Sequence& group, Budget& budget);
  int take_page(Sequence& sequence);
  bool claim_page(Sequence& sequence);
  bool preempt_after(const Sequence& sequence);

  // In drafts.cpp.
  void schedule_draft(const Draft& draft, Budget& budget);

  // In reuse.cpp.
  int cacheable_pages(const Sequence& sequence) const;
  int skippable_pages(const Sequence& sequence) const;
  std::span<const TokenId> tokens_of_page(const Sequence& sequence, int index) const;
  std::vector<int> find_prefix(const Sequence& sequence) const;
  static void skip_to(Sequence& sequence, int position);
  void trade_pages(Sequence& sequence);
  /// Whether `other` is at work on the very page that the sequence needs next.
  bool can_wait_for(const Sequence& sequence, const Sequence& other) const;

  Limits limits_;
  PagePool pool_;
  std::vector<int> free_slots_;
  /// What running sequences hold, or will need for their forks.
  int promised_slots_ = 0;
  int promised_sequences_ = 0;
  /// Free pages that only running groups may take.
  int promised_pages_ = 0;
  /// Oldest first.
  Queue waiting_, running_, spent_;
  std::unordered_map<SequenceId, Queue::iterator> by_id_;
  SequenceId next_id_ = 0;
  std::int64_t preemptions_ = 0;
  /// Whether a shorter prompt went before the oldest in the last step.
  bool oldest_was_passed_ = false;
  Batch batch_;
};

}  // namespace unspool
