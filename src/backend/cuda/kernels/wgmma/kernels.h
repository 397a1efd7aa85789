#pragma once

// Hopper's tier is the mma tier with its own kernels for prefill's GEMMs and attention. It gives the same bits.

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::wgmma {

/// Whether there are tiles of 128 x 192 for half of the multiprocessors. Below that, smaller tiles are faster.
inline bool pays(const gpu::Queue& queue, const LinearParams& params) {
  return params.rows > 64 &&
         2 * divide_up(params.rows, 128) * divide_up(params.weight.rows, 192) >= queue.limits.multiprocessors;
}

/// Always sums in the whole order, never split-K.
void tiled_linear(const gpu::Queue& queue, Format format, const LinearParams& params);

inline constexpr int kWidestHead = 128;

void prefill_attention(const gpu::Queue& queue, Format format, const PrefillAttentionParams& params);

}  // namespace unspool::cuda::wgmma
