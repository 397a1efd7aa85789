#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"

namespace unspool {

/// The slots of a back end, on the host: the token or the beam that each one's next span continues.
class SlotMemory {
 public:
  explicit SlotMemory(const Capacity& capacity)
      : page_tokens_(capacity.page_tokens),
        has_window_(capacity.window > 0),
        has_state_(capacity.states > 0),
        slots_(capacity.slots) {}

  /// Takes a step that passed check_step(). Gives the same step with each span's true tokens and pages, and with the
  /// copies that its searches need, until the next call. Its slots and searches are then to be ignored.
  const Step& resolve(const Step& step);
  /// Takes that step's choices.
  void note(const Step& step, std::span<const Choice> choices);

  float score_in(int slot) const { return slots_[slot].next.score; }

 private:
  struct Slot {
    /// Outside a search only the token counts.
    BeamCandidate next;
    /// The pages that hold the tokens of the beam in this slot.
    std::vector<int> pages;
    std::vector<int> window_pages;
  };

  void continue_beams(const BeamStep& search);

  int page_tokens_;
  bool has_window_;
  bool has_state_;
  std::vector<Slot> slots_;
  Step plain_;
};

}  // namespace unspool
