#pragma once

#include <cstdint>

#include "program/program.h"

namespace unspool {

/// The numbers in the matrices of a program's products. A table that is only looked up does not count.
struct WeightCounts {
  /// Outside the experts that a router chooses among.
  std::int64_t always = 0;
  /// In all those experts, and in the ones that a token chooses.
  std::int64_t routed = 0;
  std::int64_t chosen = 0;

  /// What one token is multiplied by.
  std::int64_t active() const { return always + chosen; }
};

WeightCounts count_weights(const Program& program);

}  // namespace unspool
