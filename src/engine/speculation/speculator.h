#pragma once

#include <memory>
#include <span>
#include <vector>

#include "decoding/speculation/draft_sizes.h"
#include "engine/speculation/proposer.h"

namespace unspool {

/// Chooses the drafts of the next step, among the sequences that got a token from the last. Without proposers there are
/// none.
class Speculator {
 public:
  Speculator() = default;
  /// Of equal offers, the earlier proposer's wins.
  Speculator(const RowCosts& costs, std::vector<std::unique_ptr<Proposer>> proposers);

  /// Starts on a step that has so many rows without drafts. Returns whether it has room for any.
  bool start(int rows);
  /// Considers a draft of up to `room` tokens.
  void consider(const Candidate& candidate, int room);
  /// Makes the drafts that are likely to pay. With a step in flight they would be a token out of date, so it then only
  /// finds whether they are worth waiting for.
  void finish(bool is_step_in_flight);

  bool wants_step_to_wait() const { return wants_step_to_wait_; }
  std::span<const Scheduler::Draft> drafts() const { return drafts_; }

  // These reach every proposer. Only one may ask for a step's outputs.
  void remember(const Settings& settings, std::span<const TokenId> output);
  void forget(SequenceId id);
  std::span<float> watch(const Scheduler::Batch& batch, int rows);
  void collected();

 private:
  /// A candidate's best offer. The proposer is null where it got none.
  struct Bid {
    Candidate candidate;
    Proposer* proposer = nullptr;
    Proposer::Offer offer;
  };

  void make_drafts(Proposer& proposer, std::span<const int> sizes);

  RowCosts costs_;
  std::vector<std::unique_ptr<Proposer>> proposers_;
  int rows_ = 0;
  std::vector<Bid> bids_;
  bool wants_step_to_wait_ = false;
  std::vector<Scheduler::Draft> drafts_;
};

}  // namespace unspool
