#pragma once

#include "backend/cuda/pass.h"
#include "backend/cuda/plan_facts.h"
#include "backend/cuda/weights.h"
#include "backend/cuda/workspace.h"

namespace unspool::cuda {

/// A plan and where everything that it uses lies on the device.
struct DeviceModel {
  DeviceModel(Plan fused_plan, std::optional<Quantisation> quantisation)
      : plan(std::move(fused_plan)), facts(plan), weights(plan, quantisation) {}

  KvCacheLayer cache_layer(int layer, const AttentionShape& shape) const {
    return {cache.layer(layer), shape.kv_heads, shape.head_size};
  }

  Plan plan;
  PlanFacts facts;
  Weights weights;
  Precision precision{};
  PassLimits passes;
  Workspace workspace;
  Sampler sampler;
  KvCache cache{};
};

/// Launches the kernels of a pass, from embedding to sampling. They find the pass in the workspace's `input`.
void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape);

}  // namespace unspool::cuda
