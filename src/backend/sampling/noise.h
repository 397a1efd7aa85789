#pragma once

// Every back end draws the same random numbers as the GPU's sampler.

#include "unspool/gpu/noise.h"

namespace unspool {

using gpu::draw_key;
using gpu::gumbel_noise;
using gpu::random_bits;
using gpu::uniform_noise;

}  // namespace unspool
