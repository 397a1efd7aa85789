#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/sampling/sampler.h"

namespace unspool {

/// What a back end that runs on the host remembers between steps, besides keys and values. With it, slots, histories
/// and searches need no code in the back end:
///
///     const Step& plain = memory.begin(step);  // Then make its copies, and run its sources and spans.
///     choices[i] = sampler.choose(logits[i], memory.tasks()[i], spare);
///     memory.finish(choices);
class StepMemory {
 public:
  explicit StepMemory(const Capacity& capacity)
      : page_tokens_(capacity.page_tokens),
        has_window_(capacity.window > 0),
        has_state_(capacity.states > 0),
        slots_(capacity.slots) {}

  /// Takes a step that passed check_step() and outlives finish(). Gives the same step with each span's true tokens and
  /// pages, and with the copies that its searches need. Its slots and searches are then to be ignored.
  const Step& begin(const Step& step);
  /// One for each pick of the step, in the order of the choices.
  std::span<const SampleTask> tasks() const { return tasks_; }
  /// Takes the sampler's result for each task, and makes them the step's choices.
  void finish(std::span<Choice> choices);

 private:
  struct Slot {
    /// What the slot's next span continues. Outside a search only the token counts.
    BeamCandidate next;
    /// The pages that hold the tokens of the beam in this slot.
    std::vector<int> pages;
    std::vector<int> window_pages;
  };

  void continue_beams(const BeamStep& search);
  void record_tokens(const Step& step);
  void list_tasks(const Step& step);
  void finish_search(const BeamStep& search, std::span<Choice> choices);
  std::span<TokenId> tokens_in(int page);

  int page_tokens_;
  bool has_window_;
  bool has_state_;
  std::vector<Slot> slots_;
  /// The id at each position of each page. It grows to the highest page in use.
  std::vector<TokenId> cached_tokens_;

  /// These serve the current step, and keep their room for the next.
  Step plain_;
  std::vector<SampleTask> tasks_;
  std::vector<std::vector<TokenId>> histories_;
};

}  // namespace unspool
