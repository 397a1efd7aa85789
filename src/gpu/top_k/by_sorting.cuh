#pragma once

// Rows that are too short for a radix select to pay go whole through the segmented sort. This kernel runs before and
// after it.

#include "unspool/gpu/warp/collectives.cuh"

#pragma GCC visibility push(hidden)

namespace unspool::gpu::selection {

template <class Bits>
struct PackParams {
  const Bits* values;
  /// Null for the columns' own numbers.
  const std::int32_t* indices;
  std::int64_t row_stride;
  std::int64_t rows;
  std::int64_t columns;
  Bits* packed_values;
  std::int32_t* packed_indices;
  /// Where the packed rows start and end, unless null.
  std::int64_t* offsets;
};

/// Copies the first `columns` values of each row, and their indices, to packed rows. Before the sort it numbers the
/// columns and writes the segments' offsets; after it, it takes the first k of each row. Threads stride over the
/// output, one value at a time, and do not communicate. Memory bandwidth is the limit.
template <class Bits>
__global__ void pack_rows(const PackParams<Bits> p) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < p.rows * p.columns; i += threads) {
    const std::int64_t row = i / p.columns;
    const std::int64_t column = i - row * p.columns;
    const std::int64_t source = row * p.row_stride + column;
    p.packed_values[i] = p.values[source];
    p.packed_indices[i] = p.indices != nullptr ? p.indices[source] : static_cast<std::int32_t>(column);
    if (p.offsets == nullptr || column != 0) continue;
    p.offsets[row + 1] = i + p.columns;
    if (row == 0) p.offsets[0] = 0;
  }
}

}  // namespace unspool::gpu::selection

#pragma GCC visibility pop
