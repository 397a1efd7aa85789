#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

struct RotaryPair {
  float frequency;
  float long_frequency;
  float magnitude;
};

/// The first kernel of a pass: looks up each row's embedding, notes its token beside the KV cache, and works out its
/// rotary angles once for all layers.
struct EmbedParams {
  const RowInput* inputs;
  int rows;
  const int* token_slots;
  /// [page][kPageTokens].
  int* cached_tokens;
  PackedMatrix tokens;
  /// Without padding.
  int width;
  /// Whether the position picks the row of `tokens`.
  bool by_position;
  float scale;
  /// Learned or fixed position embeddings. The data is null in a model without such a table.
  PackedMatrix positions;
  float* output;
  /// Takes the output in the format of activations too, unless null.
  void* narrow_output;

  /// The pairs of all the model's rotations, one after another.
  const RotaryPair* pairs;
  int rotary_pairs;
  /// [rows][rotary_pairs] of cosine and sine.
  float2* turns;
  /// Each token's row of the table of positions, or null where that is its position.
  const int* position_ids = nullptr;
};

void embed(const gpu::Queue& queue, Precision precision, const EmbedParams& params);

}  // namespace unspool::cuda
