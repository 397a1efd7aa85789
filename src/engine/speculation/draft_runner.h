#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "engine/speculation/layer_inputs.h"
#include "engine/speculation/proposer.h"
#include "scheduler/kv_cache/kv_cache.h"

namespace unspool {

/// Runs a draft model or a prediction layer on a back end of its own, with its own KV cache. It reads a sequence only
/// when it is told to, and from any position on. A sequence for which it lacks room is closed.
class DraftRunner {
 public:
  struct Limits {
    /// The most tokens that it reads of a sequence, with their draft.
    int context = 0;
    int vocabulary = 0;
    /// The target's. Models pad one tokenizer to different sizes.
    int target_vocabulary = 0;
    /// The most tokens that catch_up() reads at once.
    int chunk_tokens = 0;
    bool prefix_cache = false;
  };

  /// So many unread tokens go into a draft's first step.
  static constexpr int kMostUnread = 12;

  /// `layer` is null for a draft model, and otherwise must outlive this.
  DraftRunner(std::unique_ptr<Backend> backend, const Limits& limits, const LayerInputs* layer);

  const Limits& limits() const { return limits_; }
  /// How many sequences propose() takes.
  int most_orders() const { return backend_->capacity().slots; }

  /// In positions of the target's sequence: it has read from `first` up to `end`.
  struct Progress {
    int first = 0;
    int end = 0;
  };

  /// Takes a sequence's new tokens, and rolls back what they refute. Nothing for one that is not open.
  std::optional<Progress> follow(const Candidate& candidate);
  /// How many of its first tokens the prefix cache would supply.
  int cached_tokens(const Candidate& candidate) const;
  /// Starts anew, at position `first`. Returns false where there is no room.
  bool open(const Candidate& candidate, int first);
  void close(SequenceId id);

  /// Whether an open sequence needs no catch_up() before propose().
  bool is_ready(SequenceId id) const;
  /// Reads a chunk, which leaves the last token unread. For those of the `checks` last tokens that follow one of the
  /// chunk's, says whether it would have drafted them.
  std::vector<bool> catch_up(const Candidate& candidate, int checks = 0);
  /// For sequences that are ready. Each must then get a token, and follow() it.
  void propose(std::span<Proposer::Order* const> orders);

 private:
  /// What it holds of a sequence. Its positions count from `first`.
  struct Line : CachedSequence {
    int first = 0;
    /// Drafted tokens whose keys and values follow `computed`.
    std::vector<TokenId> guessed;
    /// The request's, for this vocabulary and these positions.
    std::shared_ptr<const Rules> rules;
    SharedMask allowed;
  };

  /// An order whose steps are running.
  struct Work {
    Proposer::Order* order = nullptr;
    Line* line = nullptr;
    /// The first position that its first step reads.
    int start = 0;
    /// What a prediction layer made of its last token.
    std::vector<float> hidden;
  };

  Line make_line(const Candidate& candidate, int first) const;
  void append_tokens(Line& line, const Candidate& candidate) const;
  SharedMask widened(SharedMask mask) const;
  void reach(Line& line, int end);
  Span& add_span(const Line& line, int position, int count);
  void add_known(const Line& line, const Candidate& candidate, int start, int end);
  Pick make_pick(const Line& line, const Candidate& candidate, int position, int offset) const;
  bool add_draft_step(const Work& work, int index, std::optional<int> slot);
  void submit(bool wants_outputs);
  void take_tokens(std::span<Work* const> works, int index);

  std::unique_ptr<Backend> backend_;
  Limits limits_;
  const LayerInputs* layer_;
  KvCache cache_;
  std::unordered_map<SequenceId, Line> lines_;
  /// The step that is being written.
  Step step_;
  std::vector<float> inputs_;
  /// Of the last step, with the row of each span's last token.
  std::vector<float> outputs_;
  std::vector<std::size_t> last_rows_;
};

}  // namespace unspool
