#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// RMS or layer norm, from fp32 to the format of activations.
struct NormParams {
  const float* input;
  /// The row of the input for each row of the output, or null for the same row.
  const int* source_rows;
  /// May be null where the norm is not fused into a product.
  void* output;
  int rows;
  int width;
  /// Padded with zeros. The bias may be null.
  const float* gain;
  const float* bias;
  float epsilon;
  bool subtract_mean;
  /// Takes the output in fp32 too, unless null.
  float* wide_output = nullptr;
  /// Not for a fused norm: the output is (norm + addend) * scale. The addend may be null.
  const float* addend = nullptr;
  float scale = 1;
};

void norm(const gpu::Queue& queue, Format format, const NormParams& params);

}  // namespace unspool::cuda
