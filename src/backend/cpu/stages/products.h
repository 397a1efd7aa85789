#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/stages/stage.h"

namespace unspool::cpu {

/// Products with weights of one shape, which the threads share out in one pass.
class Products {
 public:
  /// Takes any number of rows, and all the panels.
  void add(const LinearTask& product) { products_.push_back(product); }
  /// Runs those that were added, and forgets them.
  void run(Machine& machine);

 private:
  std::vector<LinearTask> products_;
  std::vector<LinearTask> blocks_;
};

/// Quantises rows if the weight has an integer layout. `memory` has QuantisedRows::row_bytes() for each.
QuantisedRows quantise_rows(Machine& machine, const PackedMatrix& weight, MatrixView input, int rows,
                            std::byte* memory);

/// That room for one row, in floats.
inline std::size_t quantised_floats(int depth) { return ceil_div(QuantisedRows::row_bytes(depth), sizeof(float)); }

}  // namespace unspool::cpu
