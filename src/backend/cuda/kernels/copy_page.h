#pragma once

#include "backend/cuda/kernels/types.h"
#include "gpu/runtime/stream.h"

namespace unspool::cuda {

/// Copies one page of every layer.
struct CopyPageParams {
  /// The first layer. The others follow it, each with `pages` pages.
  CacheLayer cache;
  int layers;
  int pages;
  int from;
  int to;
};

void copy_page(const gpu::Queue& queue, const CopyPageParams& params);

}  // namespace unspool::cuda
