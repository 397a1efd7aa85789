#pragma once

// The kernels that only embedding models and rerankers use. An encoder's layers are narrow and its passes long, so
// epilogues and norms take a far larger part of its time than of a decoder's.

#include "backend/cuda/kernels/plain/kernels.h"

namespace unspool::cuda {

/// The rows of one text that are pooled.
struct PooledText {
  int first_row;
  int rows;
  int first_position;
};

/// As op::Pool::Mode.
enum class PoolMode { kFirst, kLast, kMax, kMean, kRootMean, kWeightedMean };

struct PoolParams {
  static constexpr int kModeBits = 4;

  /// It has the wide form.
  DeviceValue input;
  DeviceValue output;
  const PooledText* texts;
  int text_count;
  /// A PoolMode for each part of the output, the first in the lowest bits.
  unsigned modes = 0;
};

void pool(const gpu::Queue& queue, Format activations, const PoolParams& params);

/// As fused::ResidualNorm.
struct ResidualNormParams {
  static constexpr int kWidest = 1024;

  /// Both are in the format of activations.
  const void* input;
  const void* residual;
  DeviceValue output;
  int rows;
  /// Padded with zeros. The bias may be null.
  const float* gain;
  const float* bias;
  float epsilon;
  bool subtract_mean;
};

void residual_norm(const gpu::Queue& queue, Format activations, const ResidualNormParams& params);

/// input * weight^T + bias, with or without GELU, all in 16 bits. It sums in the whole order.
struct EncoderLinearParams {
  const void* input;
  int rows;
  PackedMatrix weight;
  const float* bias;
  void* output;
  bool has_gelu;
};

/// These two give the same bits. The first is only for a product with GELU.
void mma_gelu_linear(const gpu::Queue& queue, Format format, const EncoderLinearParams& params);
void wgmma_encoder_linear(const gpu::Queue& queue, Format format, const EncoderLinearParams& params);

}  // namespace unspool::cuda
