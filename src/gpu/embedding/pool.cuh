#pragma once

// The forward pass of the embedding bag.

#include <cmath>

#include "gpu/embedding/bags.cuh"

namespace unspool::gpu::embedding {

struct PoolParams {
  Table table;
  Bags bags;
  float* pooled;
  const BagFaults* faults;
};

/// Writes the weighted sum or mean of each bag's table rows, or NaN if check_bags_kernel found a fault. A thread takes
/// one strip of kColumns columns of one bag, and neighbouring threads take neighbouring strips, so a row's loads
/// coalesce. It adds the rows in the order of the keys, with four loads in flight. Threads do not communicate. The
/// memory bandwidth of gathering the rows is the limit.
template <class T, int kColumns>
__global__ void __launch_bounds__(kThreads) pool_kernel(PoolParams p) {
  constexpr int kInFlight = 4;
  ptx::await_predecessor();
  const std::int64_t width = p.table.width;
  const std::int64_t bag = global_thread() * kColumns / width;
  const std::int64_t column = global_thread() * kColumns - bag * width;
  if (bag >= p.bags.count) return;
  if (any_fault(p.faults)) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) p.pooled[bag * width + column + i] = NAN;
    return;
  }
  const T* strips = static_cast<const T*>(p.table.values) + column;
  const std::int64_t first = index_at(p.bags.offsets, bag);
  const std::int64_t end = index_at(p.bags.offsets, bag + 1);

  Strip<kColumns> sum{};
#pragma unroll 1
  for (std::int64_t at = first; at < end; at += kInFlight) {
    Stored<T, kColumns> rows[kInFlight];
    float weights[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const std::int64_t position = at + i < end ? at + i : end - 1;
      rows[i] = Stored<T, kColumns>::of(strips + index_at(p.bags.keys, position) * width);
      weights[i] = p.bags.weights != nullptr ? ptx::load_input(p.bags.weights + position) : 1;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (at + i < end) sum.add(rows[i].widened(), weights[i]);
    }
  }
  if (p.bags.pooling == Pooling::kMean && end > first) {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sum.at[i] /= static_cast<float>(end - first);
  }
  store_strip(p.pooled + bag * width + column, sum);
}

}  // namespace unspool::gpu::embedding
