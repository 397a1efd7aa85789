#pragma once

// The matrix product of prompts for a quantised weight, in 8-bit integers.

#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda::simt {

/// Whether the code has an instruction for the dot product of four bytes.
inline bool multiplies_bytes(const gpu::DeviceLimits& limits) { return limits.code_capability >= 61; }

/// What byte_linear() needs at `coded_scratch`.
std::size_t byte_scratch_bytes(const PackedMatrix& weight, int rows);

/// For codes of 4 or 8 bits. It rounds each group of 32 inputs to 8 bits with a scale of its own.
void byte_linear(const gpu::Queue& queue, Format format, const LinearParams& params);

}  // namespace unspool::cuda::simt
