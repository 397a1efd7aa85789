#pragma once

#include <memory>

#include "backend/cpu/stages/stage.h"
#include "backend/cpu/weights/weight_store.h"

namespace unspool::cpu {

// The stages that treat each row alone. Each can make any range of its rows.

std::unique_ptr<Stage> make_stage(const fused::Embed& embed, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Norm& norm, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Linear& linear, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::PickRows& pick, int width);

}  // namespace unspool::cpu
