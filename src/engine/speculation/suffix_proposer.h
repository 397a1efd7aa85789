#pragma once

#include <unordered_map>

#include "decoding/speculation/drafter.h"
#include "engine/speculation/by_scope.h"
#include "engine/speculation/proposer.h"

namespace unspool {

/// Drafts what followed a sequence's last tokens before.
class SuffixProposer final : public Proposer {
 public:
  /// With `shares_outputs`, one sequence's output may serve later ones of its cache scope.
  SuffixProposer(int vocabulary, bool shares_outputs) : vocabulary_(vocabulary), shares_outputs_(shares_outputs) {}

  Offer offer(const Candidate& candidate, int most, int rows) override;
  void propose(std::span<Order> orders) override;
  void remember(const Settings& settings, std::span<const TokenId> output) override;
  void forget(SequenceId id) override { drafters_.erase(id); }

 private:
  int vocabulary_;
  bool shares_outputs_;
  std::unordered_map<SequenceId, Drafter> drafters_;
  ByScope<RecentOutputs> outputs_;
};

}  // namespace unspool
