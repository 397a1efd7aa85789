#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// The first kernel of a pass: looks up each row's embedding, and works out its rotary angles once for all layers.
struct EmbedParams {
  const RowInput* inputs;
  int rows;
  const int* token_slots;
  PackedMatrix tokens;
  /// Its data is null in a model without such a table.
  PackedMatrix positions;
  float* output;

  const float* frequencies;
  int rotary_pairs;
  float rotary_magnitude;
  /// [rows][rotary_pairs] of cosine and sine.
  float2* turns;
};

void embed(const gpu::Queue& queue, Format format, const EmbedParams& params);

}  // namespace unspool::cuda
