#pragma once

#include <memory>

#include "backend/cpu/stages/stage.h"
#include "backend/cpu/weights/weight_store.h"

namespace unspool::cpu {

// The stages that use the KV cache.

std::unique_ptr<Stage> make_stage(const fused::SelfAttention& attention, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::CacheSource& source, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::CrossAttention& attention, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::CacheHeads& heads, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::Attend& attend, WeightStore& weights);
std::unique_ptr<Stage> make_stage(const fused::LatentAttention& attention, const CacheLayer& layer);

}  // namespace unspool::cpu
