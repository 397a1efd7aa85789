#pragma once

// The tier for tensor cores. Weights, KV cache and activations are all f16, or from capability 8.0 all bf16.

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::mma {

inline constexpr int kMaxStreamedRows = 16;
inline constexpr int kMaxFusedNormRows = 2;

/// Whether a split-K product takes the streamed kernel instead of a tiled one. Beyond eight rows a streamed block reads
/// more input than weights, which pays only while the product is small. A quantised one gets there sooner, and
/// Hopper's skinny tiles take over sooner still.
inline bool streams(const gpu::Queue& queue, int rows, const PackedParts& weight) {
  const bool is_quantised = weight.at[0].is_quantised();
  const std::int64_t tiles =
      weight.values() / PackedMatrix::kTileValues * divide_up(rows, is_quantised ? 8 : kMaxStreamedRows);
  const std::int64_t each = (tiles + queue.limits.multiprocessors - 1) / queue.limits.multiprocessors;
  if (queue.limits.wgmma) return rows <= 2 || each <= (rows <= 4 ? 128 : rows <= 8 ? 100 : rows <= 16 ? 24 : 0);
  return rows <= (is_quantised ? 5 : 8) || each <= 64;
}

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
