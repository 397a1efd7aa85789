#pragma once

// The GEMM of prefill for a quantised weight, in 8-bit integers.

#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::simt {

/// From this compute capability (6.1) on, the dot product of four bytes is one instruction, dp4a.
inline constexpr int kByteCapability = 61;

inline bool multiplies_bytes(const gpu::DeviceLimits& limits) { return limits.code_capability >= kByteCapability; }

/// FP8's codes are no integers, and only Q2_K has offsets for groups of 16.
inline bool has_byte_kernel(const TileLayout& layout) {
  return layout.kind != CodeKind::kE4M3 && (layout.groups_in_unit == 1 || layout.offsets == 0);
}

/// What byte_linear() needs at `quantised_scratch`.
std::size_t byte_scratch_bytes(const PackedMatrix& weight, int rows);

/// It quantises each group of 32 inputs to 8 bits with a scale of its own.
void byte_linear(const gpu::Queue& queue, Format format, const LinearParams& params);

}  // namespace unspool::cuda::simt
