#pragma once

#include "backend/cuda/pass.h"
#include "backend/cuda/plan_facts.h"
#include "backend/cuda/weights.h"
#include "backend/cuda/workspace.h"

namespace unspool::cuda {

/// A plan and where everything that it uses lies on the device.
struct DeviceModel {
  explicit DeviceModel(Plan fused_plan) : plan(std::move(fused_plan)), facts(plan), weights(plan) {}

  CacheLayer cache_layer(int layer) const {
    CacheLayer view{cache, facts.attention.kv_heads, facts.attention.head_size};
    view.data += view.page_values() * pages * layer;
    return view;
  }

  Plan plan;
  PlanFacts facts;
  Weights weights;
  Half format = Half::kBF16;
  Workspace workspace;
  std::uint16_t* cache = nullptr;
  int pages = 0;
  int choosable_tokens = 0;
  /// Host memory.
  PickResult* results = nullptr;
};

/// Launches the kernels of a pass, from embedding to token selection. They find the pass in the workspace's `input`.
void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape);

}  // namespace unspool::cuda
