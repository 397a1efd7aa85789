#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"
#include "backend/host_experts.h"
#include "backend/kv_cache_budget.h"
#include "backend/pooling.h"
#include "program/program.h"

namespace unspool::cpu {

/// Packs the program's weights and starts the threads. The program is not needed afterwards.
///
/// The kernels are the best that the processor runs, unless the environment variable UNSPOOL_CPU_TIER names others.
/// Throws Error where the model does not fit in memory, and InputError for a tier or a format that cannot be used.
std::unique_ptr<Backend> make_backend(const Program& program, const BackendOptions& options);

/// The same on the tier "avx512", "avx2" or "portable", or on the best one for an empty name.
std::unique_ptr<Backend> make_backend_on(std::string_view tier, const Program& program, const BackendOptions& options);

/// What make_backend() would need, without reading a matrix.
KvCacheBudget measure(const Program& program, const BackendOptions& options);

/// For a GPU's back end of the same program and options.
std::unique_ptr<HostExperts> make_host_experts(const Program& program, const BackendOptions& options);

/// The same as make_backend() for a pooled program.
std::unique_ptr<PoolingBackend> make_pooling_backend(const Program& program, const BackendOptions& options);

}  // namespace unspool::cpu
