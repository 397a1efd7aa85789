#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "engine/speculation/by_scope.h"
#include "engine/speculation/draft_costs.h"
#include "engine/speculation/draft_runner.h"

namespace unspool {

/// Drafts with a small model, or with the target's prediction layer.
///
/// A token's chance is the share of recent guesses that were right. While that is too low the model rests, except for
/// probes: it reads what was generated meanwhile in one step, and counts what it would have guessed. Those need no rows
/// of the target's, and take a small share of the time.
class ModelProposer final : public Proposer {
 public:
  struct Options {
    DraftRunner::Limits limits;
    DraftCosts costs;
    RowCosts target_costs;
  };

  ModelProposer(std::unique_ptr<Backend> backend, const Options& options, std::optional<PredictionLayer> layer);

  Offer offer(const Candidate& candidate, int most, int rows) override;
  void propose(std::span<Order> orders) override;
  void pass(const Candidate& candidate, int rows) override;
  void forget(SequenceId id) override;
  std::span<float> watch(const Scheduler::Batch& batch, int rows) override;
  void collected() override;

 private:
  /// Fading counts of guesses. It starts with some hope, so that a model gets tried.
  struct Record {
    static constexpr float kFirstHits = 4;

    float hits = kFirstHits;
    float guesses = 5;

    void add(bool is_hit);
    float rate() const { return hits / guesses; }
  };

  struct Scope {
    Record record;
    /// The time that probes may take, in steps.
    float credit = 0;
    bool has_probed = false;
  };

  /// What the model must read before it can draft.
  struct Reading {
    /// Set where it starts anew, at this position.
    std::optional<int> first;
    int tokens = 0;
  };

  struct Sequence {
    Record record;
    /// How many of its first tokens the runner's prefix cache had.
    int cached = 0;
    /// The length up to which its tokens have been compared with the model's guesses, and the draft that follows there.
    int judged = 0;
    std::vector<TokenId> draft;
    /// After the runner had no room for it, it is left alone until it has this length.
    int retry_length = 0;
    /// As of the last offer. Unset where the model cannot read it.
    std::optional<Reading> reading;
  };

  Sequence& sequence_of(const Candidate& candidate);
  void judge_draft(const Candidate& candidate, Sequence& sequence);
  void note(const Candidate& candidate, Sequence& sequence, bool is_hit);
  std::optional<Reading> plan_reading(const Candidate& candidate, const Sequence& sequence);
  bool start_reading(const Candidate& candidate, Sequence& sequence);
  Offer offer_at(float rate, int most, int rows) const;
  bool could_pay(int rows) const;

  DraftCosts costs_;
  RowCosts target_costs_;
  std::optional<LayerInputs> layer_;
  DraftRunner runner_;
  std::unordered_map<SequenceId, Sequence> sequences_;
  ByScope<Scope> scopes_;
};

}  // namespace unspool
