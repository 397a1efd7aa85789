#pragma once

#include <memory>

#include "backend/cpu/stage.h"
#include "backend/cpu/weight_store.h"

namespace unspool::cpu {

/// Makes all of a step's rows at once. Adds its own part of a cache page to Machine::page_floats.
std::unique_ptr<Stage> make_stage(const fused::SelfAttention& attention, WeightStore& weights, Machine& machine);

}  // namespace unspool::cpu
