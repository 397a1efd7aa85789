#pragma once

#include <vector>

#include "backend/cuda/kernels/experts/experts.h"
#include "backend/cuda/kernels/plain/kernels.h"
#include "backend/cuda/pass_builder.h"
#include "backend/cuda/plan_facts.h"
#include "unspool/gpu/runtime/memory.h"

namespace unspool::cuda {

/// The scratch memory of one stage, with null for what it does not use. All stages share one piece.
struct StageScratch {
  void* queries = nullptr;
  /// Queries, keys and values before their heads are normalised.
  float* raw_heads = nullptr;
  /// As in DecodeAttentionParams.
  float* partial_outputs = nullptr;
  float2* partial_weights = nullptr;
  GroupScratch groups{};
  /// As in DeltaNetParams.
  float* reads = nullptr;
  ChunkKeys* chunk_keys = nullptr;
  ChunkValues* chunk_values = nullptr;
  /// As in ExpertsParams. Each stage has its own.
  int* expert_offsets = nullptr;
};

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

  /// The memory must start as zeros.
  static Workspace carve(gpu::Carver& carver, const Plan& plan, const PlanFacts& facts, const Sizes& sizes);

  /// One of each for every stage of the plan.
  std::vector<DeviceValue> values;
  std::vector<StageScratch> scratch;
  /// As PassLayout says.
  char* input = nullptr;
  /// A pass's rows of Step::inputs, and its exported values, one matrix after another.
  float* imported = nullptr;
  float* exported = nullptr;
  SlotState slots;
  /// As in FollowParams, for the full group and the window group.
  int* ancestry = nullptr;
  int* window_ancestry = nullptr;
  int ancestry_stride = 0;
  RotaryPair* rotary_pairs = nullptr;
  float2* turns = nullptr;
  float* slice_sums = nullptr;
  char* quantised_scratch = nullptr;
  /// Counters, which every kernel leaves at zero.
  int* arrivals = nullptr;
};

}  // namespace unspool::cuda
