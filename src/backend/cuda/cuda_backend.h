#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/host_experts.h"
#include "backend/kv_cache_budget.h"
#include "backend/pooling.h"
#include "program/program.h"

namespace unspool::cuda {

/// Why this build cannot run on GPU number `device`, such as "no NVIDIA driver is installed", or nothing if it can.
std::optional<std::string> obstacle(int device);

/// The tiers that this build can run on the GPU, best last. Empty where there is an obstacle.
std::vector<Tier> tiers(int device);

/// A list of CMake architectures such as "61-real;90". Empty in a build without CUDA.
std::string built_targets();

/// Throws Error where the model does not fit, and InputError where an option or the model's shape is not supported.
/// A program with experts in host memory needs `host`.
std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options, int device,
                                      std::unique_ptr<HostExperts> host = nullptr);
/// The same for a pooled program.
std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& program, const BackendOptions& options, int device);

/// What make_backend() would need, without allocating it.
KvCacheBudget measure(const Program& program, const BackendOptions& options, int device);
/// For BackendOptions::driver_bytes.
std::size_t driver_bytes(int device);

/// For a back end from make_backend(): how many rows each expert of each layer took, in the last pass that had enough
/// rows to sort them.
std::vector<std::vector<int>> expert_loads(const Backend& backend);

}  // namespace unspool::cuda
