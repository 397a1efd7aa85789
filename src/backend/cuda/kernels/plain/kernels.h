#pragma once

// The kernels of the plain stages, which run what no fusion rule covers. They are the same on every tier.

#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {

/// A value in device memory, with null for a form that it does not have. A kernel writes both forms, and reads the wide
/// one where there is one.
struct DeviceValue {
  /// In fp32.
  float* wide = nullptr;
  /// In the format of activations.
  void* narrow = nullptr;
  int width = 0;

  __host__ __device__ bool exists() const { return wide != nullptr || narrow != nullptr; }
};

/// As fused::Elementwise.
struct ElementwiseParams {
  DeviceValue input;
  DeviceValue output;
  int rows;
  /// The row of the input for each row of the output, or null for the same row.
  const int* source_rows = nullptr;
  int first_column = 0;
  Nonlinearity nonlinearity = Nonlinearity::kNone;
  DeviceValue multiplier{};
  float scale = 1;
  DeviceValue addend{};
  /// Weights, or null: the column of the input for each column of the output, and a factor for it.
  const float* columns = nullptr;
  const float* factors = nullptr;
};

void elementwise(const gpu::Queue& queue, Format activations, const ElementwiseParams& params);

/// As fused::Heads.
struct HeadsParams {
  DeviceValue input;
  DeviceValue output;
  int rows;
  int head_size;
  /// The gain is null without a norm, and the bias may be.
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  bool subtract_mean = false;
  /// As in LinearOutput.
  const float2* turns = nullptr;
  int rotary_pairs = 0;
  int turn_stride = 0;
  bool adjacent_pairs = false;
};

void transform_heads(const gpu::Queue& queue, Format activations, const HeadsParams& params);

/// Writes rows to the KV cache. All operands are in the format of activations.
struct CacheHeadsParams {
  KvCacheLayer cache;
  const RowInput* inputs;
  int rows;
  /// Keys and values, or latents and rotated keys.
  const void* first;
  const void* second;
  /// For a latent: the two parts of so many query heads are joined in the same way.
  int heads = 0;
  const void* queries = nullptr;
  const void* rotated_queries = nullptr;
  void* joined_queries = nullptr;
};

void cache_heads(const gpu::Queue& queue, Precision precision, const CacheHeadsParams& params);

}  // namespace unspool::cuda
