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
  /// The width of a quantised weight's codes, or 0 for floats. Quantised panels have a CodeLayout, and ignore `type`.
  int bits = 0;
  /// Such panels have an Mxfp4Layout, and ignore `type`. Their products are those of floats.
  bool is_mxfp4 = false;

  int panels() const { return ceil_div(outputs, panel_width); }
  std::size_t panel_bytes() const {
    const std::size_t vector_bytes = sizeof(float) * panel_width / 2;
    if (is_mxfp4) return vector_bytes * Mxfp4Layout::kBlockVectors * (depth / kBlockDepth);
    if (bits == 0) return size_of(type) * depth * panel_width;
    return vector_bytes * CodeLayout{bits}.group_vectors() * ceil_div(depth, group_size(bits));
  }
  std::size_t bytes() const { return panel_bytes() * panels(); }
  std::byte* panel(int index) const { return data + panel_bytes() * index; }

  /// Which column of the product holds an output.
  int column_of(int output) const;

  /// Fills `data`, which must be zeroed, and gives back the source's mapped pages as it goes. Throws InputError for a
  /// value that is too large for `type`. Only a quantised matrix needs the quantiser.
  void pack(const Weight& weight, ThreadPool& pool, const WeightQuantiser& quantiser) const;
  /// Adds one row of the weight to `sums`.
  void add_row(int output, float* sums) const;
};

}  // namespace unspool::cpu
