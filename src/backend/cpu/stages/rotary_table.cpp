#include "backend/cpu/stages/rotary_table.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace unspool::cpu {

void RotaryTable::prepare(const Batch& batch) {
  if (rotation_.frequencies.empty() || (batch.positions == positions_ && batch.is_long == is_long_)) return;
  positions_ = batch.positions;
  is_long_ = batch.is_long;
  cosines_.clear();
  sines_.clear();
  for (std::size_t row = 0; row < positions_.size(); ++row) {
    for (const float frequency : rotation_.frequencies_for(is_long_[row])) {
      const float angle = static_cast<float>(positions_[row]) * frequency;
      const float cosine = std::cos(angle) * rotation_.magnitude;
      const float sine = std::sin(angle) * rotation_.magnitude;
      for (const float signed_sine : {-sine, sine}) {
        cosines_.push_back(cosine);
        sines_.push_back(signed_sine);
      }
    }
  }
}

void RotaryTable::rotate(const Kernels& kernels, int row, float* head, op::Rotary::Pairing pairing) const {
  const std::size_t pairs = rotation_.frequencies.size();
  const float* cosines = cosines_.data() + 2 * pairs * row;
  const float* sines = sines_.data() + 2 * pairs * row;
  if (pairing == op::Rotary::Pairing::kAdjacent) return kernels.rotate({head, 2 * pairs}, cosines, sines);
  for (std::size_t i = 0; i < pairs; ++i) {
    const float x = head[i];
    const float y = head[pairs + i];
    head[i] = x * cosines[2 * i] + y * sines[2 * i];
    head[pairs + i] = y * cosines[2 * i + 1] + x * sines[2 * i + 1];
  }
}

const RotaryTable& RotaryTables::prepare(const Rotation& rotation, const Batch& batch) {
  const auto known = std::ranges::find(tables_, rotation, &RotaryTable::rotation);
  RotaryTable& table = known != tables_.end() ? *known : tables_.emplace_back(rotation);
  table.prepare(batch);
  return table;
}

}  // namespace unspool::cpu
