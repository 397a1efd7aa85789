#pragma once

#include "backend/cpu/weights/packed_matrix.h"

namespace unspool::cpu {

/// The parts of PackedMatrix::pack() and PackedMatrix::add_row() for a matrix in MXFP4.
void pack_mxfp4_panels(const PackedMatrix& matrix, const Weight& weight, int begin, int end);
void add_mxfp4_row(const PackedMatrix& matrix, int output, float* sums);

}  // namespace unspool::cpu
