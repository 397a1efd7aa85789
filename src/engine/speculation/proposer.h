#pragma once

// Speculative decoding: a step checks guessed tokens beside the next one.
//
//   proposer.h          the interface of all that guesses tokens
//   speculator.h        takes the offers that pay, and has their drafts made
//   suffix_proposer.h   guesses from earlier text
//   model_proposer.h    guesses with a draft model or a prediction layer, and backs off where that fails
//   draft_runner.h      runs that model on a back end of its own
//   layer_inputs.h      keeps the hidden states that a prediction layer reads
//   draft_costs.h       estimates what a draft model's work takes

#include <span>
#include <vector>

#include "decoding/constraint/constraint.h"
#include "request/settings.h"
#include "scheduler/scheduler.h"

namespace unspool {

/// A sequence that has generated a token and goes on. The views hold until the scheduler is next called.
struct Candidate {
  SequenceId id = 0;
  const Settings* settings = nullptr;
  int choice = 0;
  /// With its prompt.
  std::span<const TokenId> tokens;
  /// Null without one.
  Constraint* constraint = nullptr;

  int length() const { return static_cast<int>(tokens.size()); }
};

/// A source of drafts. It first says what it could give, which is cheap, and is asked for tokens only where they pay.
/// Nothing that it learns in one cache scope may serve another.
class Proposer {
 public:
  struct Offer {
    /// For each token that it could draft, the chance that it and all before it are right.
    std::vector<float> chances;
    /// What each token takes to make, in steps of one row. The sequences of a step share that time.
    float step_cost = 0;
  };

  struct Order {
    Candidate candidate;
    int size = 0;
    /// The draft, which may be shorter than its size.
    std::vector<TokenId> tokens;
  };

  virtual ~Proposer() = default;

  /// For up to `most` tokens, in a step that has `rows` without drafts.
  virtual Offer offer(const Candidate& candidate, int most, int rows) = 0;
  /// Fills in the drafts for some of its last offers.
  virtual void propose(std::span<Order> orders) = 0;
  /// Says that the sequence of its last offer gets no draft from anyone.
  virtual void pass(const Candidate& /*candidate*/, int /*rows*/) {}

  /// Takes all that a sequence generated, once it has ended.
  virtual void remember(const Settings& /*settings*/, std::span<const TokenId> /*output*/) {}
  /// For any sequence that is released.
  virtual void forget(SequenceId id) = 0;

  /// Sees each step before it is submitted, and may give a place for its Step::outputs.
  virtual std::span<float> watch(const Scheduler::Batch& /*batch*/, int /*rows*/) { return {}; }
  /// Says that the oldest step in flight was collected.
  virtual void collected() {}
};

}  // namespace unspool
