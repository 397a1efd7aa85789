#pragma once

#include <memory>

#include "backend/cuda/cache_memory.h"
#include "backend/cuda/host/expert_offload.h"
#include "backend/cuda/pass.h"
#include "backend/cuda/plan_facts.h"
#include "backend/cuda/weights/weights.h"
#include "backend/cuda/workspace.h"

namespace unspool::cuda {

/// A plan and where everything that it uses lies on the device.
struct DeviceModel {
  DeviceModel(Plan fused_plan, const CacheGroups& groups, std::optional<Quantisation> quantisation)
      : plan(std::move(fused_plan)), facts(plan, groups), weights(plan, quantisation) {}

  Plan plan;
  PlanFacts facts;
  Weights weights;
  Precision precision{};
  PassLimits passes;
  Workspace workspace;
  Sampler sampler;
  CacheMemory cache;
  /// Null unless the plan has experts in host memory.
  std::unique_ptr<ExpertOffload> offload;
};

/// Launches the kernels of a pass, from embedding to sampling. They find the pass in the workspace's `input`. With late
/// masks it ends at the logits, and enqueue_sampler() must follow.
void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape);
void enqueue_sampler(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape,
                     const std::uint32_t* late_masks);

}  // namespace unspool::cuda
