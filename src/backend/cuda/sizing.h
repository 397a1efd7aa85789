#pragma once

// How large a model's steps and workspace are on a card, and what that leaves for its KV cache. Nothing here allocates.

#include <cstddef>

#include "backend/cuda/forward/forward.h"
#include "backend/kv_cache_budget.h"

namespace unspool::cuda {

inline constexpr int kStepsInFlight = 2;

/// Sets the model's `passes`, with the most tokens in a step whose workspace is still small.
void size_steps(const gpu::Device& device, const gpu::Queue& queue, const BackendOptions& options, DeviceModel& model);

/// The rest need those passes.
void carve_workspace(gpu::Carver& carver, const gpu::Queue& queue, const BackendOptions& options, DeviceModel& model);
KvCacheBudget budget_of(const gpu::Device& device, const gpu::Queue& queue, const BackendOptions& options,
                        DeviceModel& model);
/// As KvCacheBudget::quantised_weight_bytes.
std::size_t weight_bytes_with(Quantisation quantisation, const gpu::Queue& queue, const DeviceModel& model);

/// What the driver counts for this process beside the engine's own allocations, at most.
std::size_t driver_bytes_on(const gpu::Device& device);

}  // namespace unspool::cuda
