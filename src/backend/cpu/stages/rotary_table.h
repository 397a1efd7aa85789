#pragma once

#include <vector>

#include "backend/cpu/kernels.h"
#include "program/program.h"

namespace unspool::cpu {

/// RoPE's cosines and sines for the rows of a step, which all its layers share.
class RotaryTable {
 public:
  /// Fills the table, unless the rotation and the positions are those of the last call.
  void prepare(const Rotation& rotation, const std::vector<int>& positions);
  void rotate(const Kernels& kernels, int row, float* head) const;

 private:
  Rotation rotation_;
  std::vector<int> positions_;
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

}  // namespace unspool::cpu
