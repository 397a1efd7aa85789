#include "backend/cpu/rotary_table.h"

#include <cmath>
#include <cstddef>

namespace unspool::cpu {

void RotaryTable::prepare(const Rotation& rotation, const std::vector<int>& positions) {
  if (rotation == rotation_ && positions == positions_) return;
  rotation_ = rotation;
  positions_ = positions;
  turns_.clear();
  for (const int position : positions) {
    for (const float frequency : rotation.frequencies) {
      const float angle = static_cast<float>(position) * frequency;
      turns_.push_back({std::cos(angle) * rotation.magnitude, std::sin(angle) * rotation.magnitude});
    }
  }
}

void RotaryTable::rotate(int row, float* head) const {
  const std::size_t pairs = rotation_.frequencies.size();
  const Turn* turns = turns_.data() + pairs * row;
  for (std::size_t i = 0; i < pairs; ++i) {
    const float x = head[2 * i];
    const float y = head[2 * i + 1];
    head[2 * i] = x * turns[i].cosine - y * turns[i].sine;
    head[2 * i + 1] = y * turns[i].cosine + x * turns[i].sine;
  }
}

}  // namespace unspool::cpu
