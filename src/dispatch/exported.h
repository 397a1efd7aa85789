#pragma once

// Primitives that need no dispatch. The symbols of unspool::gpu are always hidden, so Python's extension reaches the
// copy in libunspool.so through these.

#include "unspool/gpu/embedding_bag.h"
#include "unspool/gpu/top_k.h"

namespace unspool::dispatch {

void top_k(const gpu::TopKArrays& arrays, const gpu::TopKShape& shape, gpu::Top top, gpu::On on);

void embedding_bag(const gpu::Table& table, const gpu::Bags& bags, float* pooled, gpu::BagFaults* faults, gpu::On on);

void embedding_bag_update(const gpu::Table& table, const gpu::Bags& bags, const float* gradient,
                          const gpu::Optimiser& optimiser, gpu::BagFaults* faults, gpu::On on);

void embedding_bag_gradients(const gpu::Table& table, const gpu::Bags& bags, const float* gradient,
                             const gpu::RowGradients& out, gpu::BagFaults* faults, gpu::On on);

}  // namespace unspool::dispatch
