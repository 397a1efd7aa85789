#pragma once

#include "backend/cpu/weights/packed_matrix.h"

namespace unspool::cpu {

/// The parts of PackedMatrix::pack() and PackedMatrix::add_row() for a quantised matrix.
void pack_quantised_panels(const PackedMatrix& matrix, const CodeLayout& layout, const Weight& weight,
                           const WeightQuantiser& quantiser, int begin, int end);
void add_quantised_row(const PackedMatrix& matrix, const CodeLayout& layout, int output, float* sums);

}  // namespace unspool::cpu
