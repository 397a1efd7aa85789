#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "backend/cpu/batch.h"
#include "backend/cpu/kernels.h"
#include "program/program.h"

namespace unspool::cpu {

/// One rotation's cosines and sines for the rows of a step.
class RotaryTable {
 public:
  explicit RotaryTable(Rotation rotation) : rotation_(std::move(rotation)) {}

  const Rotation& rotation() const { return rotation_; }
  /// Fills the table, unless the rows are as in the last call.
  void prepare(const Batch& batch);
  void rotate(const Kernels& kernels, int row, float* head,
              op::Rotary::Pairing pairing = op::Rotary::Pairing::kAdjacent) const;

 private:
  Rotation rotation_;
  std::vector<int> positions_;
  std::vector<bool> is_long_;
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

/// A table for each of a model's rotations, which all layers with that rotation share.
class RotaryTables {
 public:
  const RotaryTable& prepare(const Rotation& rotation, const Batch& batch);

 private:
  std::deque<RotaryTable> tables_;
};

}  // namespace unspool::cpu
