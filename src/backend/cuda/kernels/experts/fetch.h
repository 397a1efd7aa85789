#pragma once

// Experts that lie in host memory, in the CPU back end's layout. The device fetches a stack just before its product.

#include <functional>

#include "backend/cuda/kernels/experts/experts.h"
#include "backend/host_panels.h"

namespace unspool::cuda {

struct FetchParams {
  PackedStack stack;
  HostPanels panels;
  /// Each expert's matrix starts at its offset from here.
  const char* memory;
  const std::int64_t* offsets;
  /// As ExpertsParams::offsets: an expert without rows is left out. Null takes all.
  const int* first_rows;
  /// Set to 1 where a finite value is too large for the precision.
  int* overflowed;
};

/// Writes what pack() would make of the same weights.
void fetch_stack(const gpu::Queue& queue, Precision precision, const FetchParams& params);

/// What mix_experts() gives, where `fetch` must fill a stack before its product. The two may share their memory.
void mix_fetched_experts(const gpu::Queue& queue, Precision precision, const ExpertsParams& params,
                         const std::function<void(const PackedStack&)>& fetch);

}  // namespace unspool::cuda
