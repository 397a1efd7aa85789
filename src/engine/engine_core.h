#pragma once

// The engine joins a scheduler to a back end. Requests come from any thread, and one thread runs all the steps.
//
//   engine.cpp       the public Engine, which checks and tokenizes a request on the caller's thread
//   step_loop.h      the thread that owns the EngineCore, and its mailbox
//   engine_core.h    plans a step, submits it, and hands out its results
//   step_writer.h    turns the scheduler's batch into the back end's Step
//   job.h            one request: turns its tokens into text, and says when it ends
//   channel.h        carries a job's result to the caller's Stream
//   masks.cpp        brings constraints' masks to their steps
//   reply_queue.h    the replies that are prefilled for the prefix cache while no request runs
//   speculation/     makes the drafts of speculative decoding
//   load/            reads the model, picks the device, sizes the batch and warms up
//   self_test/       compares a back end's kernels with the reference

#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "engine/job.h"
#include "engine/reply_queue.h"
#include "engine/speculation/speculator.h"
#include "engine/step_writer.h"
#include "scheduler/scheduler.h"
#include "unspool/engine.h"

namespace unspool {

/// What the scheduler needs to know of one of a request's sequences.
Scheduler::Admission admission_of(const Settings& settings);

/// Runs jobs on a back end, step by step. It submits as many steps as the back end takes before it reads the first, so
/// the device never waits for the host, and discards what they compute for a sequence that has ended meanwhile.
/// Only while drafts are likely to pay does it read each step before it submits the next.
class EngineCore {
 public:
  EngineCore(std::unique_ptr<Backend> backend, const Scheduler::Limits& limits, Speculator speculator);

  void add(const std::shared_ptr<Job>& job);
  bool idle() const { return tasks_.empty() && in_flight_.empty() && replies_.empty(); }
  /// The only call that another thread may make.
  EngineStats stats() const;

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

  /// A sequence's share of a step's results: scores first, then choices, then one after each token of its draft.
  struct Claim {
    SequenceId sequence = 0;
    int scores = 0;
    int choices = 0;
    /// Whether it ends a request that asks for neither.
    bool is_last = false;
    /// The position of the token that its choices are for.
    int position = 0;
    std::vector<TokenId> draft;
    /// How many of the draft's tokens may be kept. Under a constraint, those that a mask followed.
    std::size_t usable = 0;
    /// Whether its choice is under a constraint whose mask follows the step.
    bool needs_masks = false;
    /// Whether it was withdrawn, because its mask took too long.
    bool is_void = false;
  };

  struct Paused {
    SequenceId sequence = 0;
    /// The next step waits for its mask until then.
    Clock::time_point patience;
  };

  void start_reply();
  /// Whether the one task that there is prefills a reply. No request runs then, and the stats count nothing.
  bool prefills_reply() const { return reply_task_ && tasks_.contains(*reply_task_); }
  void keep_reply(SequenceId sequence, const Job& job);
  bool submit();
  void count(const Scheduler::Batch& batch);
  void count_load();
  void collect();
  void wake_readers();
  void deliver(const Claim& claim, Task task, std::span<const Choice> results);
  void deliver_draft(const Claim& claim, const Task& task, std::span<const Choice> results);
  void deliver_tokens(SequenceId sequence, const Task& task, std::span<const Choice> tokens);
  void remember_output(SequenceId sequence, const Job& job, std::span<const TokenId> last);
  void choose_drafts();
  void release_ended();
  void release(SequenceId sequence);

  // In masks.cpp.
  Constraint* constraint_of(SequenceId sequence);
  /// For the last step that was planned, once all before it are delivered.
  std::vector<SharedMask> gather_masks();
  void supply_masks();
  void pause(SequenceId sequence, Clock::time_point patience);
  void pause_for_masks();
  void resume_with_masks();
  void await_a_mask();

  /// Outlives the back end, whose steps in flight may write to it.
  Speculator speculator_;
  std::unique_ptr<Backend> backend_;
  Scheduler::Limits limits_;
  Scheduler scheduler_;
  std::unordered_map<SequenceId, Task> tasks_;
  std::deque<std::vector<Claim>> in_flight_;
  StepWriter writer_;
  ReplyQueue replies_;
  std::optional<SequenceId> reply_task_;
  /// The sequences that the last step extended.
  std::vector<SequenceId> extended_;
  /// Whether the last step that was submitted lacks its masks.
  bool owes_masks_ = false;
  /// The sequences that sit out until their next mask is ready.
  std::vector<Paused> paused_;
  /// Jobs whose readers may have something to wake for.
  std::vector<std::shared_ptr<Job>> answered_;
  /// Held while results are delivered, so that whoever has read one finds it counted.
  mutable std::mutex stats_mutex_;
  EngineStats stats_;
};

}  // namespace unspool
