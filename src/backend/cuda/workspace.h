#pragma once

#include <vector>

#include "backend/cuda/pass.h"
#include "backend/cuda/plan_facts.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::cuda {

/// All the device memory that a pass uses beside the weights and the cache.
struct Workspace {
  /// Carves room for passes up to `largest` in every count. The memory must start as zeros.
  static Workspace carve(gpu::Carver& carver, const Plan& plan, const PassShape& largest, int slots,
                         Format activations);

  /// One for each of the plan's values.
  std::vector<void*> values;
  /// As PassLayout says.
  char* input = nullptr;
  int* token_slots = nullptr;
  float* frequencies = nullptr;
  float2* turns = nullptr;
  void* queries = nullptr;
  float* partial_outputs = nullptr;
  float2* partial_weights = nullptr;
  int* arrivals = nullptr;
  SelectScratch select{};
};

}  // namespace unspool::cuda
