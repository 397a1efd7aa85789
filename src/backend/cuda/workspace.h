#pragma once

#include <vector>

#include "backend/cuda/pass_builder.h"
#include "backend/cuda/plan_facts.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::cuda {

/// All the device memory that a pass uses beside the weights, the KV cache and the sampler's scratch.
struct Workspace {
  struct Sizes {
    PassLimits passes;
    int slots = 0;
    int context = 0;
    Format activations = Format::kF32;
    int slice_values = 0;
    std::size_t quantised_bytes = 0;
  };

  /// Null for a form that the value does not have.
  struct Value {
    float* wide = nullptr;
    void* narrow = nullptr;
  };

  /// The memory must start as zeros.
  static Workspace carve(gpu::Carver& carver, const Plan& plan, const PlanFacts& facts, const Sizes& sizes);

  /// One for each of the plan's values.
  std::vector<Value> values;
  /// As PassLayout says.
  char* input = nullptr;
  SlotState slots;
  /// As in FollowParams.
  int* ancestry = nullptr;
  int ancestry_stride = 0;
  float* frequencies = nullptr;
  float2* turns = nullptr;
  void* queries = nullptr;
  /// Queries, keys and values before their heads are normalised.
  float* raw_heads = nullptr;
  float* slice_sums = nullptr;
  char* quantised_scratch = nullptr;
  float* partial_outputs = nullptr;
  float2* partial_weights = nullptr;
  int* arrivals = nullptr;
};

}  // namespace unspool::cuda
