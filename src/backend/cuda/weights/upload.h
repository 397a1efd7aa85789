#pragma once

#include <span>
#include <string_view>

#include "backend/cuda/kernels/types.h"
#include "base/weight.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// A weight of one part, and the device memory that it fills.
struct Upload {
  const Weight* weight;
  PackedMatrix packed;
  /// As in PackParams.
  const float* importance = nullptr;
};

/// Sends rows as floats of their stored type or as codes, and packs them on the device. Throws InputError where a
/// weight is too large for the precision.
void upload_matrices(const gpu::Stream& stream, const gpu::Queue& queue, Precision precision,
                     std::span<const Upload> uploads);

[[noreturn]] void refuse_overflow(std::string_view name, const PackedMatrix& matrix, Precision precision);

}  // namespace unspool::cuda
