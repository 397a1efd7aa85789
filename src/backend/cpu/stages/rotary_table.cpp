#include "backend/cpu/stages/rotary_table.h"

#include <cmath>
#include <cstddef>

namespace unspool::cpu {

void RotaryTable::prepare(const Rotation& rotation, const std::vector<int>& positions) {
  if (rotation == rotation_ && positions == positions_) return;
  rotation_ = rotation;
  positions_ = positions;
  cosines_.clear();
  sines_.clear();
  for (const int position : positions) {
    for (const float frequency : rotation.frequencies) {
      const float angle = static_cast<float>(position) * frequency;
      const float cosine = std::cos(angle) * rotation.magnitude;
      const float sine = std::sin(angle) * rotation.magnitude;
      for (const float signed_sine : {-sine, sine}) {
        cosines_.push_back(cosine);
        sines_.push_back(signed_sine);
      }
    }
  }
}

void RotaryTable::rotate(const Kernels& kernels, int row, float* head) const {
  const std::size_t width = 2 * rotation_.frequencies.size();
  kernels.rotate({head, width}, cosines_.data() + width * row, sines_.data() + width * row);
}

}  // namespace unspool::cpu
