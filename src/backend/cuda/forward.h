#pragma once

#include "backend/cuda/pass.h"
#include "backend/cuda/plan_facts.h"
#include "backend/cuda/weights.h"
#include "backend/cuda/workspace.h"

namespace unspool::cuda {

/// A plan and where everything that it uses lies on the device.
struct DeviceModel {
  explicit DeviceModel(Plan fused_plan) : plan(std::move(fused_plan)), facts(plan), weights(plan) {}

  /// Of one layer.
  std::int64_t page_bytes() const {
    return CacheLayer{nullptr, facts.attention.kv_heads, facts.attention.head_size}.page_values() *
           bytes_of(precision.stored);
  }

  CacheLayer cache_layer(int layer) const {
    return {cache + page_bytes() * pages * layer, facts.attention.kv_heads, facts.attention.head_size};
  }

  Plan plan;
  PlanFacts facts;
  Weights weights;
  Precision precision{};
  Workspace workspace;
  char* cache = nullptr;
  int pages = 0;
  int choosable_tokens = 0;
  /// Host memory.
  PickResult* results = nullptr;
};

/// Launches the kernels of a pass, from embedding to token selection. They find the pass in the workspace's `input`.
void enqueue_forward(const gpu::Queue& queue, const DeviceModel& model, const PassShape& shape);

}  // namespace unspool::cuda
