#pragma once

#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {

/// Takes the RMS norm of each query head and key head of a projection, and then finishes it as a product's epilogue
/// would. An epilogue cannot do this itself, since no thread of it sees a whole head.
struct HeadNormParams {
  /// Queries, keys and values, padded.
  const float* input;
  int rows;
  const float* query_gain;
  const float* key_gain;
  /// Null where the values have no norm.
  const float* value_gain;
  float epsilon;
  /// Of the kind kQueriesAndCache, without a bias.
  LinearOutput output;

  __host__ __device__ int heads() const { return output.heads + 2 * output.cache.kv_heads; }
  __host__ __device__ int stride() const { return padded(heads() * output.cache.head_size); }
};

void normalise_heads(const gpu::Queue& queue, Precision precision, const HeadNormParams& params);

}  // namespace unspool::cuda
