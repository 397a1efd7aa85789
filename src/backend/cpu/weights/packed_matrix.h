#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/system/thread_pool.h"
#include "backend/cpu/weights/code_layout.h"
#include "base/arithmetic.h"
#include "base/weight.h"

namespace unspool::cpu {

struct WeightQuantiser {
  /// Gives a group's scale, and writes each of its codes plus 2^(bits - 1).
  float (*quantise_group)(const float* values, int bits, const float* importance, std::uint8_t* codes) = nullptr;
  /// Null, or as from column_importance().
  const float* importance = nullptr;
};

/// A weight [outputs, depth] cut into panels of two vectors' worth of outputs. A panel is stored [depth, panel_width],
/// so a product reads it in one run and keeps each output's sum in one lane. Missing outputs of the last panel are 0.
struct PackedMatrix {
  std::byte* data = nullptr;
  DType type = DType::kF32;
  int outputs = 0;
  int depth = 0;
  int panel_width = 0;
  /// A panel's even outputs fill its first vector and the odd ones its second, so that each pair shares a lane.
  bool gated = false;
  /// Null for floats. Quantised panels ignore `type`.
  const CodeLayout* codes = nullptr;

  /// Null unless products are in integers, and need their inputs quantised for this layout.
  const CodeLayout* integer_layout() const { return codes != nullptr && !codes->is_float ? codes : nullptr; }
  int panels() const { return ceil_div(outputs, panel_width); }
  std::size_t panel_bytes() const {
    return codes == nullptr ? size_of(type) * depth * panel_width : sizeof(float) * panel_width / 2 * codes->vectors();
  }
  std::size_t bytes() const { return panel_bytes() * panels(); }
  std::byte* panel(int index) const { return data + panel_bytes() * index; }

  /// Which column of the product holds an output.
  int column_of(int output) const;

  /// Fills `data`, which must be zeroed, and gives back the source's mapped pages as it goes. Throws InputError for a
  /// value that is too large for `type`. The quantiser rounds a weight of floats for a quantised matrix.
  void pack(const Weight& weight, ThreadPool& pool, const WeightQuantiser& quantiser) const;
  /// Adds one row of the weight to `sums`.
  void add_row(int output, float* sums) const;
};

}  // namespace unspool::cpu
