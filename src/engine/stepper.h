#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "engine/job.h"
#include "scheduler/scheduler.h"
#include "unspool/engine.h"

namespace unspool {

/// Runs jobs on a back end, step by step. It submits as many steps as the back end takes before it reads the first, so
/// the device never waits for the host, and discards what they compute for a sequence that has ended meanwhile.
class Stepper {
 public:
  explicit Stepper(std::unique_ptr<Backend> backend);

  void add(const std::shared_ptr<Job>& job);
  bool idle() const { return lanes_.empty() && in_flight_.empty(); }
  const EngineStats& stats() const { return stats_; }

  /// Submits a step, collects one, or both. Throws what the back end throws.
  void turn();

  /// Releases the sequences of jobs that were cancelled or have failed.
  void drop_ended();
  void cancel_all();
  void fail_all(const std::exception_ptr& error);

 private:
  /// What a sequence generates. Until its first tokens fork it, it stands for the choices from this one up.
  struct Lane {
    std::shared_ptr<Job> job;
    int choice = 0;
  };

  /// A sequence's share of a step's results: scores first, then choices.
  struct Claim {
    SequenceId sequence = 0;
    int scores = 0;
    int choices = 0;
  };

  bool submit();
  void describe(const Scheduler::Chunk& chunk, Span& span) const;
  void collect();
  void deliver(const Claim& claim, std::span<const Choice> results);

  std::unique_ptr<Backend> backend_;
  Scheduler scheduler_;
  std::unordered_map<SequenceId, Lane> lanes_;
  std::deque<std::vector<Claim>> in_flight_;
  /// Kept between steps for its allocations.
  Step step_;
  EngineStats stats_;
};

}  // namespace unspool
