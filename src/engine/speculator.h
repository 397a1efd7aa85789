#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "decoding/speculation/draft_sizes.h"
#include "decoding/speculation/drafter.h"
#include "program/program.h"
#include "scheduler/scheduler.h"

namespace unspool {

struct SpeculationOptions {
  RowCosts costs;
  int vocabulary = 0;
  /// Whether one sequence's output may serve as a draft for later ones of its cache scope.
  bool shares_outputs = false;
};

/// Adds to a dense model's costs that further rows read further experts.
RowCosts with_experts(RowCosts costs, const Program& program);

/// Chooses the drafts of the next step, among the sequences that got a token from the last.
class Speculator {
 public:
  explicit Speculator(const SpeculationOptions& options) : options_(options) {}

  /// Takes the output of a sequence that has ended.
  void remember(const Drafter& drafter, const Settings& settings);

  /// Starts on a step that has so many rows without drafts. Returns whether it has room for any.
  bool start(int rows);
  /// Considers a draft of up to `room` tokens. The drafter must stay as it is until finish().
  void consider(SequenceId sequence, Drafter& drafter, const Settings& settings, int room);
  void finish();

  /// Empty where none is likely to pay.
  std::span<const Scheduler::Draft> drafts() const { return drafts_; }

 private:
  struct Candidate {
    SequenceId sequence = 0;
    std::span<const TokenId> tokens;
  };

  struct Scope {
    RecentOutputs outputs;
    std::int64_t last_added = 0;
  };

  SpeculationOptions options_;
  std::map<std::string, Scope> scopes_;
  std::int64_t added_ = 0;
  int rows_ = 0;
  std::vector<Candidate> candidates_;
  /// One for each candidate.
  std::vector<std::span<const float>> chances_;
  std::vector<Scheduler::Draft> drafts_;
};

}  // namespace unspool
