#pragma once

#include <vector>

#include "backend/cpu/kernels.h"
#include "program/program.h"

namespace unspool::cpu {

/// The cosines and sines for the rows of a step, which all its layers share.
class RotaryTable {
 public:
  /// Does nothing where both are as they were the last time.
  void prepare(const Rotation& rotation, const std::vector<int>& positions);
  void rotate(const Kernels& kernels, int row, float* head) const;

 private:
  Rotation rotation_;
  std::vector<int> positions_;
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

}  // namespace unspool::cpu
