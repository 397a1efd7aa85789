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

/// What the scheduler needs to know of one of a request's sequences.
Scheduler::Admission admission_of(const Settings& settings);

/// Runs jobs on a back end, step by step. It submits as many steps as the back end takes before it reads the first, so
/// the device never waits for the host, and discards what they compute for a sequence that has ended meanwhile.
class Stepper {
 public:
  Stepper(std::unique_ptr<Backend> backend, const Scheduler::Limits& limits);

  void add(const std::shared_ptr<Job>& job);
  bool idle() const { return tasks_.empty() && in_flight_.empty(); }
  const EngineStats& stats() const { return stats_; }

  /// Submits a step, collects one, or both. Throws what the back end throws.
  void turn();

  /// Releases the sequences of jobs that were cancelled or have failed.
  void drop_ended();
  void cancel_all();
  void fail_all(const std::exception_ptr& error);

 private:
  /// What a sequence generates. Until its first tokens fork it, it stands for the choices from this one up.
  struct Task {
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
  void describe(const Scheduler::Chunk& chunk, const Task& task, int lane, Span& span) const;
  void describe(const Scheduler::Chunk& chunk, const Job& job, int first_span, BeamStep& search) const;
  void collect();
  void deliver(const Claim& claim, Task task, std::span<const Choice> results);
  void deliver_tokens(SequenceId sequence, const Task& task, std::span<const Choice> tokens);
  void release(SequenceId sequence);

  std::unique_ptr<Backend> backend_;
  Scheduler::Limits limits_;
  Scheduler scheduler_;
  std::unordered_map<SequenceId, Task> tasks_;
  std::deque<std::vector<Claim>> in_flight_;
  /// Kept between steps for its allocations.
  Step step_;
  EngineStats stats_;
};

}  // namespace unspool
