#pragma once

#include <vector>

#include "program/program.h"

namespace unspool::cpu {

/// The cosines and sines for the rows of a step, which all its layers share.
class RotaryTable {
 public:
  /// Does nothing where both are as they were the last time.
  void prepare(const Rotation& rotation, const std::vector<int>& positions);
  void rotate(int row, float* head) const;

 private:
  struct Turn {
    float cosine;
    float sine;
  };

  Rotation rotation_;
  std::vector<int> positions_;
  std::vector<Turn> turns_;
};

}  // namespace unspool::cpu
