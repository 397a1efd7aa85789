#pragma once

#include <memory>

#include "backend/cpu/stages/stage.h"
#include "backend/cpu/weights/weight_store.h"

namespace unspool::cpu {

std::unique_ptr<Stage> make_stage(const fused::Pool& pool, WeightStore& weights);

}  // namespace unspool::cpu
