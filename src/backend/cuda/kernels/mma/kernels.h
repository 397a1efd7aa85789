#pragma once

// The tier for tensor cores. Weights, KV cache and activations are all f16, or from capability 8.0 all bf16.

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::mma {

inline constexpr int kMaxStreamedRows = 16;
inline constexpr int kMaxFusedNormRows = 2;

/// Whether a split-K product takes the streamed kernel instead of the tiled one. Beyond eight rows a streamed block
/// reads more input than weights, which pays only while the product is small.
inline bool streams(const gpu::Queue& queue, const LinearParams& params) {
  const std::int64_t tiles =
      params.weight.values() / PackedMatrix::kTileValues * divide_up(params.rows, kMaxStreamedRows);
  return params.rows <= 8 || tiles <= std::int64_t{64} * queue.limits.multiprocessors;
}

/// With a fused norm, every block normalises every row and keeps them all in shared memory, so they must be few.
inline bool can_fuse_norm(const LinearParams& params) {
  return params.rows <= kMaxFusedNormRows && params.rows * params.weight.columns <= 16384;
}

/// Always sums in the split-K order.
void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const NormParams* input_norm);
void tiled_linear(const gpu::Queue& queue, Format format, SumOrder order, const LinearParams& params);
/// Dequantises a weight into `to`, as a packed 16-bit weight.
PackedMatrix expand(const gpu::Queue& queue, Format format, const PackedMatrix& weight, void* to);
void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);
void decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);
/// For a layer whose KvCacheLayer::is_wide().
void wide_prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);
void wide_decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);

}  // namespace unspool::cuda::mma
