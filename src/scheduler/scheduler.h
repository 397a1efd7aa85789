#pragma once

// Continuous batching over a paged KV cache. The scheduler holds token ids, page numbers and slots, in which the device
// keeps a sequence's last token or a beam's state. It knows no model, device or clock.
//
//   scheduler.cpp   adds, forks and releases sequences, and hands out slots
//   admission.cpp   which waiting sequences start to run
//   plan.cpp        fills a step with decode and chunked prefill, by turns where they do not all fit
//   drafts.cpp      gives what a step has left to speculative drafts
//   kv_cache/       the KV cache's manager: the pools of pages and states, the prefix cache, and eviction

#include <cstdint>
#include <limits>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "scheduler/kv_cache/kv_cache.h"
#include "unspool/token.h"

namespace unspool {

/// Never used twice.
using SequenceId = std::int64_t;
/// Names the sequences that take their turns as one, such as the prompts of one call.
using PartyId = std::int64_t;

/// Decides which tokens each step computes, and in which pages of the KV cache.
///
/// Every decoding sequence gets its token first. Prefill shares the rest of the step, the shortest prompt first, but
/// the oldest leads at least every other step. When pages run out, the youngest sequence is pre-empted: it gives up its
/// pages, and its tokens are computed again later, which is called a replay. A prompt's full pages stay in the prefix
/// cache, where they serve others from the next step on.
///
/// A step has a lane for each sequence or beam in it. More may run than there are lanes: parties then take turns, and a
/// sequence keeps its pages while it sits out. One that is far shorter than another that runs does not queue, but comes
/// in as a guest, and displaces the longer one if it must.
///
/// plan() may run ahead of advance(): a sequence then goes on from a token that only the device knows yet.
///
/// A beam search is one sequence that is a group of beams, which step together after their prompt. Their tokens are not
/// known here, so a replay repeats the whole search. All its pages are therefore promised when it is admitted, and only
/// a guest can displace it, or an older search that lacks window pages.
///
/// A sequence that grows beyond the short context is pre-empted, and replayed as a long one.
class Scheduler {
 public:
  struct Limits {
    int page_tokens = 0;
    int pages = 0;
    int step_tokens = 0;
    /// The most tokens that a step may sample or score. Each is a pick, and takes a row of logits.
    int step_picks = 0;
    /// The lanes of a step, and as many slots. A group keeps a slot for each of its beams for as long as it runs.
    int slots = 0;
    /// The most sequences in a step, where a group counts as one.
    int sequences = slots;
    /// The most tokens of a step that go to prefill and replays.
    int chunk_tokens = step_tokens;
    bool prefix_cache = false;
    /// As in PagePool.
    int ready_pages = pages;
    /// As in the back end's Capacity.
    int window = 0;
    int window_pages = 0;
    int states = 0;
    int short_context = 0;
    /// The least distance between the snapshots that a prompt gets for its length alone.
    int snapshot_tokens = 4096;
    /// Above 0, a chunk that would end a prompt and has over twice as many tokens leaves so many to the next step.
    int tail_tokens = 0;
  };

  static constexpr int kNoSlot = CachedSequence::kNoSlot;
  using Beam = CachedSequence::Beam;
  using Snapshot = CachedSequence::Snapshot;

  struct Admission {
    std::vector<TokenId> prompt;
    /// The most tokens, with the prompt. The pages must hold all but one, and there must be a token to score or choose.
    int max_length = 0;
    /// How many tokens to choose after the prompt, one for each fork. Within `sequences`, the states and a step's
    /// picks.
    int width = 1;
    bool score_prompt = false;
    /// The tokens of an encoder's input, which has pages of its own. No more than a step's tokens.
    int source_length = 0;
    /// More than one makes a group, whose width is 1. No more than the slots or states, or a step's tokens or picks.
    /// A group must not outgrow the short context.
    int beams = 1;
    /// False leaves the token after the prompt unchosen, and `max_length` must end with that one.
    bool chooses = true;
    PartyId party = 0;
    /// Prompts share pages only where this is equal.
    std::string cache_scope;
    /// Lets the pages of its output serve later prompts. Not for a group, nor for one that runs ahead of advance().
    bool caches_output = false;
    /// The most of its tokens in a step.
    int chunk_tokens = std::numeric_limits<int>::max();
  };

  /// One sequence's part of a step. Its views hold until the scheduler is next called.
  struct Chunk {
    SequenceId sequence = 0;
    int position = 0;
    /// Empty where the chunk is the one token that an earlier step leaves in the slot of each beam.
    std::span<const TokenId> tokens;
    /// Whether the tokens come after the prompt, as those of a replay may. A chunk never mixes prefill and decode.
    bool is_decode = false;
    /// Prefill runs in the first beam. All of them start with the pages that the prompt fills.
    std::span<const Beam> beams;
    std::span<const int> source_pages;
    /// The prompt's tokens at these positions are scored, each from the logits of the token before it.
    int first_scored = 0;
    int scored = 0;
    /// How many tokens to choose after the chunk's last, in a group one for each beam that runs. advance() must answer
    /// them, or for a group go_on().
    int choices = 0;
    /// Whether no chunk of the sequence came before.
    bool is_first = false;
    /// How many of the prompt's tokens the prefix cache supplied since the last chunk. A replay counts none twice.
    int reused = 0;
    /// Computed after `tokens`, each with one more choice after it. keep_draft() must then come before advance().
    std::span<const TokenId> draft;
    /// To be taken within the chunk and its draft, in order.
    std::span<const Snapshot> snapshots;
    bool is_long = false;
  };

  /// A guess at the tokens that follow a sequence's last, for speculative decoding.
  struct Draft {
    SequenceId sequence = 0;
    std::vector<TokenId> tokens;
  };

  struct Source {
    SequenceId sequence = 0;
    std::span<const int> pages;
  };

  struct Batch {
    KvCache::Copies copies;
    std::vector<Chunk> chunks;
    /// Of the sequences that this step admits. They have a step's tokens to themselves.
    std::vector<Source> sources;
  };

  struct Move {
    SequenceId parent = 0;
    TokenId token = 0;
  };

  explicit Scheduler(const Limits& limits);

  /// The most pages that a sequence takes, with its source and all its beams. The KV cache must have that many.
  static std::int64_t most_pages(const Admission& admission, int page_tokens);
  static std::int64_t most_window_pages(const Admission& admission, const Limits& limits);

  SequenceId add(Admission admission);

  /// The next step. It is empty only where nothing can run before advance(), release() or the end of a pause.
  ///
  /// A sequence whose last token is known and in the step gets as much of its draft as fits in what all others leave,
  /// without a page being evicted, and as the states allow. It then does not run ahead. The batch views `drafts`, one
  /// at most for a sequence.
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

  /// A paused sequence keeps its pages, and is in no step.
  void set_paused(SequenceId id, bool is_paused) { by_id_.at(id)->paused = is_paused; }
  /// Withdraws the one open choice, which the last plan() made, and pre-empts the sequence so that it is made again.
  void take_back(SequenceId id);

  void release(SequenceId id);

  /// Its prompt, and the tokens that it has been given since.
  std::span<const TokenId> tokens_of(SequenceId id) const { return by_id_.at(id)->tokens; }

  /// Pages that no sequence holds, and those of them that the prefix cache keeps.
  int free_pages() const { return cache_.free_room().pages; }
  int cached_pages() const { return cache_.idle_pages(); }
  CacheRoom free_room() const { return cache_.free_room(); }
  int running() const { return static_cast<int>(running_.size() + spent_.size()); }
  int wanted_lanes() const { return wanted_lanes_; }
  int waiting() const { return static_cast<int>(by_id_.size()) - running(); }
  std::int64_t preemptions() const { return preemptions_; }

 private:
  /// A spent sequence has had its last step planned, and holds neither slot nor pages.
  enum class State { kWaiting, kRunning, kSpent };

  struct Party;

  struct Sequence : CachedSequence {
    SequenceId id = 0;
    Party* party = nullptr;
    State state = State::kWaiting;
    bool chooses = true;
    int chunk_tokens = 0;
    bool held = false;
    bool paused = false;
    /// Choices that were planned and have not been answered.
    int awaited = 0;
    /// The last step that admitted it or had a chunk of it. That step cannot pre-empt it.
    std::int64_t last_step = 0;
    bool is_guest = false;
    /// No guest displaces it until `computed` is this.
    int safe_until = 0;
    /// For decode_order(): how many of its party go before it.
    int rank = 0;
    /// For its next Chunk.
    bool is_new = true;

    int group_slots() const { return is_group() ? beam_count() : 0; }
    /// A guest is soon gone, so it may take what others were promised and have yet to.
    bool borrows() const { return is_guest && !is_group(); }
    /// Whether it has a prompt or a replay to compute, and not just its next token.
    bool is_behind() const { return computed < prompt_length || computed < known() - 1; }
    void answer() {
      --awaited;
      held = false;
    }
  };
  using Queue = std::list<Sequence>;

  struct Party {
    PartyId id = 0;
    /// Oldest first.
    Queue waiting;
    int sequences = 0;
    int running = 0;
    /// Its place in the line for admission, where the lowest is first.
    std::int64_t ticket = 0;
    /// The last step in which it decoded.
    std::int64_t last_step = 0;
    /// For decode_order().
    int ranked = 0;
  };

  struct Budget {
    int tokens = 0;
    int picks = 0;
    int lanes = 0;
    int sequences = 0;
    int source_tokens = 0;
    /// Pages that admission leaves to the running sequences. Counted when first needed.
    std::optional<CacheRoom> spare;
    /// Whether a chunk has window pages that come back in the next step.
    bool is_overdrawn = false;
  };

  Queue& queue_of(const Sequence& sequence);
  void move_to(Queue::iterator sequence, State state, Queue::iterator before);
  void seat(Sequence& sequence);
  void unseat(Sequence& sequence);
  void preempt(Queue::iterator sequence);
  void lengthen(Queue::iterator sequence);
  int most_computed(const Sequence& sequence) const;
  void retire_spent();
  Queue::iterator fork(Queue::iterator parent);
  void free_slot(Beam& beam);
  int take_slot();
  void assign_slots();

  // In admission.cpp.
  /// At most, if it had every step.
  int steps_left(const Sequence& sequence) const;
  void admit_waiting(Budget& budget);
  Party* next_in_line();
  bool has_place_for(const Party& party) const;
  bool admit_guest(Budget& budget, bool first_lacks_room);
  bool admit(Queue::iterator waiting, Budget& budget);
  bool make_room(const Sequence& sequence, Budget& budget);
  bool may_displace(const Sequence& guest, const Sequence& other) const;
  bool displace_for(const Sequence& guest, bool needs_slots);

  // In plan.cpp.
  std::vector<Sequence*> decode_order();
  /// Returns false where the first in its order got nothing.
  bool schedule_backlog(Budget& budget);
  Sequence* leader_of(const Sequence& sequence, std::span<Sequence* const> queue) const;
  bool schedule(Sequence& sequence, Budget& budget);
  bool schedule_beams(Sequence& group, Budget& budget);
  bool make_room_to_step(const Sequence& sequence, const Budget& budget);
  bool preempt_for(const Sequence& sequence);

  // In drafts.cpp.
  void schedule_draft(const Draft& draft, Budget& budget);

  Limits limits_;
  KvCache cache_;
  std::vector<int> free_slots_;
  /// What it would take to have all running sequences in one step, with their forks.
  int wanted_lanes_ = 0;
  int wanted_sequences_ = 0;
  int group_slots_ = 0;
  int guests_ = 0;
  /// Oldest first.
  Queue running_, spent_;
  std::map<PartyId, Party> parties_;
  std::unordered_map<SequenceId, Queue::iterator> by_id_;
  SequenceId next_id_ = 0;
  std::int64_t next_ticket_ = 0;
  std::int64_t step_ = 0;
  std::int64_t preemptions_ = 0;
  /// Whether decode left nothing to the first prompt in the last step.
  bool backlog_leads_ = false;
  /// Whether a shorter prompt went before the oldest the last time.
  bool oldest_was_passed_ = false;
  Batch batch_;
};

}  // namespace unspool
