#pragma once

#include "backend/cuda/kernels/types.h"
#include "unspool/gpu/runtime/stream.h"

namespace unspool::cuda {

/// Copies one page of every layer.
struct CopyPageParams {
  /// As [layers][pages][page_bytes], a multiple of 16.
  void* cache;
  std::int64_t page_bytes;
  int layers;
  int pages;
  int from;
  int to;
};

void copy_page(const gpu::Queue& queue, const CopyPageParams& params);

}  // namespace unspool::cuda
