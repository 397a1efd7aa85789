#pragma once

#include <span>

#include "backend/step.h"
#include "engine/job.h"
#include "scheduler/scheduler.h"

namespace unspool {

/// Puts what the scheduler planned in a back end's terms. Each step reuses the allocations of the last.
class StepWriter {
 public:
  explicit StepWriter(int page_tokens) : page_tokens_(page_tokens) {}

  void start(const KvCache::Copies& copies);
  void add_source(const Scheduler::Source& source, const Job& job);
  /// The chunk's first pick is for the job's choice number `choice`.
  void add_chunk(const Scheduler::Chunk& chunk, Job& job, int choice);
  /// `outputs` is as in Step.
  const Step& finish(std::span<float> outputs);
  /// Puts the masks that would follow the finished step into it, for a back end that cannot take them later.
  void set_masks(std::span<const SharedMask> masks);

 private:
  void add_span(const Scheduler::Chunk& chunk, const Scheduler::Beam& beam, Job& job, int choice);
  void add_search(const Scheduler::Chunk& chunk, const Job& job);

  int page_tokens_;
  Step step_;
  /// How many of the step's are in use.
  int spans_ = 0;
  int searches_ = 0;
};

}  // namespace unspool
