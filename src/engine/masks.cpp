// How a constraint's masks reach their steps. Other threads make them, from the moment that a token is delivered.
//
// A GPU starts a step's layers before the last step's tokens are known, and gets the masks while they run. A sequence
// whose masks are slow stops running ahead, and sits out until each is ready, as every constrained one does on the CPU.
// The times here decide only in which step a token is computed, and so never which token it is.

#include <algorithm>

#include "engine/engine_core.h"

namespace unspool {
namespace {

/// How long a step that has not begun waits for a mask, or one that has begun for a draft's.
constexpr auto kShortWait = std::chrono::milliseconds(2);
/// How long a step that has begun waits for a mask. It then goes on, and the sequence is computed again.
constexpr auto kLongWait = std::chrono::milliseconds(30);

}  // namespace

Constraint* EngineCore::constraint_of(SequenceId sequence) {
  const auto task = tasks_.find(sequence);
  return task == tasks_.end() ? nullptr : task->second.job->constraint(task->second.choice);
}

std::vector<SharedMask> EngineCore::gather_masks() {
  const Clock::time_point start = Clock::now();
  std::vector<SharedMask> masks;
  for (Claim& claim : in_flight_.back()) {
    if (!claim.needs_masks) continue;
    const std::size_t first = masks.size();
    masks.resize(first + 1 + claim.draft.size());
    const Constraint* const constraint = constraint_of(claim.sequence);
    if (constraint == nullptr) continue;  // It has ended.
    masks[first] = constraint->mask(0, start + kLongWait);
    if (!masks[first]) {
      claim.is_void = true;
      scheduler_.take_back(claim.sequence);
      pause(claim.sequence, start);
      continue;
    }
    if (constraint->is_slow()) scheduler_.hold(claim.sequence);
    for (claim.usable = 0; claim.usable < claim.draft.size(); ++claim.usable) {
      SharedMask& mask = masks[first + 1 + claim.usable];
      mask = constraint->mask(1 + claim.usable, start + kShortWait);
      if (!mask) break;
    }
  }
  return masks;
}

void EngineCore::supply_masks() {
  if (!owes_masks_ || in_flight_.size() > 1) return;
  owes_masks_ = false;
  backend_->supply_masks(gather_masks());
}

void EngineCore::pause(SequenceId sequence, Clock::time_point patience) {
  scheduler_.set_paused(sequence, true);
  paused_.push_back({sequence, patience});
}

void EngineCore::pause_for_masks() {
  const bool runs_ahead = backend_->capacity().takes_late_masks;
  for (const SequenceId sequence : extended_) {
    const Constraint* const constraint = constraint_of(sequence);
    if (constraint == nullptr || (runs_ahead && !constraint->is_slow())) continue;
    pause(sequence, runs_ahead ? Clock::time_point() : Clock::now() + kShortWait);
  }
}

void EngineCore::resume_with_masks() {
  std::erase_if(paused_, [&](const Paused& each) {
    const Constraint* const constraint = constraint_of(each.sequence);
    if (constraint == nullptr) return true;
    if (!constraint->mask(0, each.patience)) return false;
    scheduler_.set_paused(each.sequence, false);
    return true;
  });
}

// Briefly, since the loop must also see new requests.
void EngineCore::await_a_mask() {
  const Constraint* const constraint = paused_.empty() ? nullptr : constraint_of(paused_.front().sequence);
  if (constraint != nullptr) constraint->mask(0, Clock::now() + std::chrono::milliseconds(1));
}

}  // namespace unspool
