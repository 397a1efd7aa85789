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
  /// The matrices that start before this offset have a copy on the device, where `copy_start` lies at `copy`.
  std::int64_t copy_end = 0;
  std::int64_t copy_start = 0;
  const char* copy = nullptr;
};

/// Writes what pack() would make of the same weights.
void fetch_stack(const gpu::Queue& queue, Precision precision, const FetchParams& params);

/// What mix_experts() gives, with a call of `fetch` before each of the two products. Their stacks may share memory.
void mix_fetched_experts(const gpu::Queue& queue, Precision precision, const ExpertsParams& params,
                         const std::function<void()>& fetch);

}  // namespace unspool::cuda
