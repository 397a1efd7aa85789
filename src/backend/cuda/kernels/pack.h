#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// Fills a range of a packed matrix's rows.
struct PackParams {
  enum class Source { kF32, kF16, kBF16, kCodes, kRandom };

  PackedMatrix matrix;
  /// Both are multiples of kPadding.
  int first_row;
  int rows;

  Source source;
  /// Dense and row-major, starting with `first_row`. Rows and columns beyond it become zero. Codes come in the
  /// matrix's format, and floats for a quantised matrix are rounded to it.
  const void* values;
  int source_rows;
  int source_columns;

  /// For kRandom: uniform in [centre - spread, centre + spread].
  std::uint64_t seed;
  float centre;
  float spread;

  /// Set to 1 where a finite value is too large for the format.
  int* overflowed;
  /// For quantising: one value for each padded column, as choose_scale() takes them, or null.
  const float* importance;
  /// For kCodes, a row's words (quant::CodeRowLayout).
  struct {
    int blocks;
    int groups;
    int words;
  } code_row;
};

void pack(const gpu::Queue& queue, Precision precision, const PackParams& params);
/// What pack() does for a quantised matrix.
void pack_codes(const gpu::Queue& queue, Precision precision, const PackParams& params);

}  // namespace unspool::cuda
