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
class Scheduler {
 public:
  struct Limits {
    int page_tokens = 0;
    int pages = 0;
    int step_tokens = 0;
    int step_picks = 0;
    /// The most sequences that run at once.
    int slots = 0;
  };

  struct Admission {
    std::vector<TokenId> prompt;
    /// The most tokens, with the prompt. The pages must hold that many, and there must be a token to score or choose.
    int max_length = 0;
    /// How many tokens to choose after the prompt, one for each fork. No more than the slots or a step's picks.
    int width = 1;
    bool score_prompt = false;
  };

  /// One sequence's part of a step. Its views hold until the scheduler is next called.
  struct Chunk {
    SequenceId sequence = 0;
    int position = 0;
    /// Empty where the chunk is the one token that an earlier step leaves in `slot`.
    std::span<const TokenId> tokens;
    /// Whether the tokens were generated. A chunk never mixes those with the prompt.
    bool generated = false;
    std::span<const int> pages;
    int slot = 0;
    /// The prompt's tokens at these positions are scored, each from the logits of the token before it.
    int first_scored = 0;
    int scored = 0;
    /// How many tokens to choose after the chunk's last. advance() must answer them.
    int choices = 0;
  };

  struct Copy {
    int from = 0;
    int to = 0;
  };

  struct Batch {
    /// Made first, in order.
    std::vector<Copy> copies;
    std::vector<Chunk> chunks;
  };

  struct Move {
    SequenceId parent = 0;
    TokenId token = 0;
  };

  explicit Scheduler(const Limits& limits);

  SequenceId add(Admission admission);

  /// The next step. It is empty only where nothing can run before advance() or release().
  const Batch& plan();

  /// Answers the oldest open choice of each of `parents`. A parent that `moves` names once is extended, one named again
  /// is forked, and one not named is released. Returns each move's sequence: a parent's first move keeps its id.
  std::vector<SequenceId> advance(std::span<const SequenceId> parents, std::span<const Move> moves);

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
    /// Choices that were planned and have not been answered.
    int awaited = 0;
    /// Positions below this are in the cache once the planned steps have run.
    int computed = 0;
    /// The first position whose token no planned step scores or chooses. Replay asks for nothing twice.
    int next_pick = 0;
    std::vector<int> pages;
    int slot = 0;

    int known() const { return static_cast<int>(tokens.size()); }
  };
  using Queue = std::list<Sequence>;

  struct Budget {
    int tokens = 0;
    int picks = 0;
  };

  Queue& queue_of(State state);
  void move_to(Queue::iterator sequence, State state, Queue::iterator before);
  bool admit_next();
  void schedule(Sequence& sequence, Budget& budget);
  bool claim_page(Sequence& sequence);
  void seat(Sequence& sequence);
  void unseat(Sequence& sequence);
  void retire_spent();
  Queue::iterator fork(Queue::iterator parent);

  Limits limits_;
  PagePool pool_;
  std::vector<int> free_slots_;
  /// Slots that running sequences hold, or will need for their forks.
  int promised_slots_ = 0;
  /// Oldest first.
  Queue waiting_, running_, spent_;
  std::unordered_map<SequenceId, Queue::iterator> by_id_;
  SequenceId next_id_ = 0;
  std::int64_t preemptions_ = 0;
  Batch batch_;
};

}  // namespace unspool
