#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/sampling/sampler.h"
#include "backend/slot_memory.h"

namespace unspool {

/// What a back end that runs on the host remembers between steps, besides keys and values. With it, slots, histories
/// and searches need no code in the back end:
///
///     const Step& plain = memory.begin(step);  // Then make its copies, and run its sources and spans.
///     choices[i] = sampler.choose(logits[i], memory.tasks()[i], spare);
///     memory.finish(choices);
class StepMemory {
 public:
  explicit StepMemory(const Capacity& capacity) : page_tokens_(capacity.page_tokens), slots_(capacity) {}

  /// As SlotMemory::resolve(), for a step that outlives finish().
  const Step& begin(const Step& step);
  /// One for each pick of the step, in the order of the choices.
  std::span<const SampleTask> tasks() const { return tasks_; }
  /// Takes the sampler's result for each task, and makes them the step's choices.
  void finish(std::span<Choice> choices);

 private:
  void record_tokens(const Step& step);
  void list_tasks(const Step& step);
  std::span<TokenId> tokens_in(int page);

  int page_tokens_;
  SlotMemory slots_;
  /// The id at each position of each page. It grows to the highest page in use.
  std::vector<TokenId> cached_tokens_;

  /// These serve the current step, and keep their room for the next.
  const Step* step_ = nullptr;
  std::vector<SampleTask> tasks_;
  std::vector<std::vector<TokenId>> histories_;
};

}  // namespace unspool
