#pragma once

#include <memory>

#include "backend/cpu/stages/stage.h"
#include "backend/cpu/weights/weight_store.h"

namespace unspool::cpu {

// The stages that treat each row alone.

std::unique_ptr<Stage> make_stage(const fused::Embed& embed, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Norm& norm, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::ResidualNorm& norm, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Linear& linear, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::PickRows& pick, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Elementwise& elementwise, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Heads& heads, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::HeadLinear& linear, WeightStore& weights);

}  // namespace unspool::cpu
