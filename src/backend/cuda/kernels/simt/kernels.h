#pragma once

// The tier for every card: weights and KV cache in any format, fp32 activations and arithmetic, 48 KB of shared memory.

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::simt {

/// Sums in the split-K order, for any number of rows.
void streamed_linear(const gpu::Queue& queue, Format format, const LinearParams& params);
/// Sums in the whole order.
void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params);

/// The same two orders for a quantised weight.
void streamed_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params);
void tiled_quantised_linear(const gpu::Queue& queue, Format format, const LinearParams& params);
std::size_t quantised_scratch_bytes(const gpu::Queue& queue, const PackedMatrix& weight, int rows);

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);
void decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);
/// For a layer whose KvCacheLayer::is_wide().
void wide_prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);
void wide_decode_attention(const gpu::Queue& queue, Format format, const DecodeAttentionParams& params);

}  // namespace unspool::cuda::simt
