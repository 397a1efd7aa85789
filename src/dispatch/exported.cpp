#include "dispatch/exported.h"

namespace unspool::dispatch {

void top_k(const gpu::TopKArrays& arrays, const gpu::TopKShape& shape, gpu::Top top, gpu::On on) {
  gpu::top_k(arrays, shape, top, on);
}

void embedding_bag(const gpu::Table& table, const gpu::Bags& bags, float* pooled, gpu::BagFaults* faults, gpu::On on) {
  gpu::embedding_bag(table, bags, pooled, faults, on);
}

void embedding_bag_update(const gpu::Table& table, const gpu::Bags& bags, const float* gradient,
                          const gpu::Optimiser& optimiser, gpu::BagFaults* faults, gpu::On on) {
  gpu::embedding_bag_update(table, bags, gradient, optimiser, faults, on);
}

void embedding_bag_gradients(const gpu::Table& table, const gpu::Bags& bags, const float* gradient,
                             const gpu::RowGradients& out, gpu::BagFaults* faults, gpu::On on) {
  gpu::embedding_bag_gradients(table, bags, gradient, out, faults, on);
}

}  // namespace unspool::dispatch
