#pragma once

#include <vector>

#include "backend/backend.h"
#include "program/program.h"
#include "unspool/gpu/runtime/device.h"

namespace unspool::cuda {

/// Best last.
std::vector<Tier> tiers_of(const gpu::Device& device);

struct TierChoice {
  Tier tier;
  DType dtype;
};

/// Fills in what the options leave open. Throws InputError for an explicit choice that the device cannot meet.
TierChoice choose_tier(const gpu::Device& device, const Program& program, const BackendOptions& options);

}  // namespace unspool::cuda
