#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "scheduler/page_pool.h"
#include "unspool/token.h"

namespace unspool {

/// Never used twice.
using SequenceId = std::int64_t;

/// Decides which tokens each step computes, and in which cache pages. The oldest sequence goes first, and the youngest
/// gives up its pages when they run out, to be computed again later. There is no clock here, and no device.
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
  };

  struct Lane {
    int slot = 0;
    std::vector<int> pages;
  };

  struct Admission {
    std::vector<TokenId> prompt;
    /// The most tokens, with the prompt. The pages must hold that many, and there must be a token to score or choose.
    int max_length = 0;
    /// How many tokens to choose after the prompt, one for each fork. Within `sequences` and a step's picks.
    int width = 1;
    bool score_prompt = false;
    /// The tokens of a source, which has pages of its own. No more than a step's tokens.
    int source_length = 0;
    /// More than one makes a group, whose width is 1. No more than the slots, or a step's tokens or picks.
    int lanes = 1;
    /// Whether a group's step may be planned before the one before it was answered.
    bool runs_ahead = true;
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
  const Batch& plan();

  /// Answers the oldest open choice of each of `parents`. A parent that `moves` names once is extended, one named again
  /// is forked, and one not named is released. Returns each move's sequence: a parent's first move keeps its id.
  std::vector<SequenceId> advance(std::span<const SequenceId> parents, std::span<const Move> moves);

  /// Answers the oldest open step of a group.
  void go_on(SequenceId group) { --by_id_.at(group)->awaited; }

  void release(SequenceId id);

  int free_pages() const { return pool_.free_pages(); }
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
    bool runs_ahead = true;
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

    int known() const { return static_cast<int>(tokens.size()); }
    int lane_count() const { return static_cast<int>(lanes.size()); }
    bool is_group() const { return lanes.size() > 1; }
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
  bool may_grow(const Sequence& sequence) const;
  Queue& queue_of(State state);
  void move_to(Queue::iterator sequence, State state, Queue::iterator before);
  bool admit_next(Budget& budget);
  void schedule(Sequence& sequence, Budget& budget);
  void schedule_lanes(Sequence& group, Budget& budget);
  int take_page(Sequence& sequence);
  bool claim_page(Sequence& sequence);
  bool preempt_after(const Sequence& sequence);
  void seat(Sequence& sequence);
  void unseat(Sequence& sequence);
  void retire_spent();
  Queue::iterator fork(Queue::iterator parent);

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
  Batch batch_;
};

}  // namespace unspool
