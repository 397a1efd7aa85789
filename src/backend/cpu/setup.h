#pragma once

// What the back end that generates and the one that pools both do as they start.

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/stages/stage.h"
#include "backend/cpu/weights/weight_store.h"

namespace unspool::cpu {

/// What UNSPOOL_CPU_TIER names, or nothing.
std::string_view wanted_tier();
/// The best for an empty name. Throws InputError for one that this processor does not run.
Kernels kernels_for(std::string_view tier);
/// Throws InputError for too many.
int threads_for(const BackendOptions& options);
/// Leaves some for the rest of the process, and for the machine.
std::size_t memory_to_use();

/// One for each of the plan's.
std::vector<std::unique_ptr<Stage>> make_stages(const Plan& plan, WeightStore& weights);
/// As BackendInfo::detail.
std::string describe_threads(const Machine& machine, const WeightStore& weights);

}  // namespace unspool::cpu
