#pragma once

// The tier for tensor cores. Weights, KV cache and activations are all f16, or from capability 8.0 all bf16.

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::mma {

inline constexpr int kMaxStreamedRows = 16;
inline constexpr int kMaxFusedNormRows = 2;

/// With a fused norm, every block normalises every row and keeps them all in shared memory, so they must be few.
inline bool can_fuse_norm(const LinearParams& params) {
  return params.rows <= kMaxFusedNormRows && params.rows * params.weight.columns <= 16384;
}

/// Both always sum in the split-K order.
void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params, const NormParams* input_norm);
void streamed_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params,
                               const PackedParts& weight, const NormParams* input_norm);

/// Sliced rows leave no registers for a 16-bit weight's largest tile. With more rows than this in the whole order, that
/// costs more than reading the weight again.
inline constexpr int kMostRowsBesideSliced = 256;

void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params);
void tiled_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params);

/// Split-K across blocks: one launch with these parameters writes each slice's sums, and add_slices() finishes them.
inline LinearParams to_slice_sums(LinearParams params) {
  params.output = {LinearOutput::Kind::kFloat, params.slice_sums, params.weight.rows};
  params.sliced_rows = 0;
  return params;
}
void add_slices(const gpu::Queue& queue, Format format, const LinearParams& params);

/// Dequantises a weight into `to`, as a packed 16-bit weight.
void expand(const gpu::Queue& queue, Format format, const PackedMatrix& weight, void* to);
void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);
void decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);
/// What decode_attention() does for many long sequences. False where that would not pay, or the card has no room.
bool try_persistent_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);
/// For a layer whose KvCacheLayer::is_wide().
void wide_prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);
void wide_decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);

}  // namespace unspool::cuda::mma
