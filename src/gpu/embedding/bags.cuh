#pragma once

// Reads and checks keys and offsets, and makes each key a term of its row's gradient.

#include "gpu/embedding/strip.cuh"
#include "unspool/gpu/embedding_bag.h"

namespace unspool::gpu::embedding {

__device__ __forceinline__ std::int64_t index_at(const Indices& indices, std::int64_t at) {
  return indices.bytes == 4 ? ptx::load_input(static_cast<const int*>(indices.data) + at)
                            : ptx::load_input(static_cast<const long long*>(indices.data) + at);
}

__device__ __forceinline__ bool any_fault(const BagFaults* faults) { return faults->key >= 0 || faults->offset >= 0; }

/// One key's share of its table row's gradient: `scale` times row `source` of the pooled gradient.
struct alignas(8) Term {
  std::uint32_t source;
  float scale;
};

/// A Term for each key, or where every scale is 1 only its source, which sorts faster. Both may be null.
struct Terms {
  __device__ __forceinline__ Term get(std::int64_t at) const {
    if (scaled != nullptr) return scaled[at];
    return {plain != nullptr ? ptx::load_input(plain + at) : static_cast<std::uint32_t>(at), 1};
  }

  __device__ __forceinline__ void set(std::int64_t at, const Term& term) const {
    if (scaled != nullptr) scaled[at] = term;
    if (plain != nullptr) plain[at] = term.source;
  }

  Term* scaled;
  std::uint32_t* plain;
};

struct CheckParams {
  Bags bags;
  std::int64_t table_rows;
  /// Both fields start as -1.
  BagFaults* faults;
  /// Outputs for the backward pass, with an entry for each key. Both are null in the forward pass.
  std::uint32_t* rows;
  Terms terms;
};

/// Keeps the lowest position. The comparison is unsigned, so any position replaces -1.
__device__ __forceinline__ void note_fault(std::int64_t* first, std::int64_t position) {
  atomicMin(reinterpret_cast<unsigned long long*>(first), static_cast<unsigned long long>(position));
}

/// Finds a key's bag by binary search. It reads only inside the array of offsets, even if they are not in order.
__device__ __forceinline__ Term term_of(const Bags& bags, std::int64_t position) {
  auto bag = 0U;
  auto end = static_cast<unsigned>(bags.count);
  // Bags often have one length, and then need no search.
  const auto guess = static_cast<unsigned>(position) / max(static_cast<unsigned>(bags.key_count) / max(end, 1U), 1U);
  if (guess < end && index_at(bags.offsets, guess) <= position && position < index_at(bags.offsets, guess + 1)) {
    bag = guess;
    end = guess + 1;
  }
  while (end - bag > 1) {
    const unsigned middle = bag + (end - bag) / 2;
    if (index_at(bags.offsets, middle) <= position) {
      bag = middle;
    } else {
      end = middle;
    }
  }
  const float weight = bags.weights != nullptr ? bags.weights[position] : 1;
  if (bags.pooling == Pooling::kSum || bags.count == 0) return {bag, weight};
  const auto length = static_cast<std::uint64_t>(index_at(bags.offsets, bag + 1)) - index_at(bags.offsets, bag);
  return {bag, weight / static_cast<float>(length)};
}

/// Records the first key that is no row of the table, and the first offset that is wrong. For the backward pass it also
/// writes each key's row and Term. Thread i takes key i and offset i. Threads do not communicate, except by an atomic
/// minimum on a fault. The checks only stream through memory; a Term adds a binary search of the offsets, whose
/// dependent loads are bound by latency.
static __global__ void __launch_bounds__(kThreads) check_bags_kernel(CheckParams p) {
  ptx::await_predecessor();
  const Bags& bags = p.bags;
  const std::int64_t at = global_thread();
  if (at <= bags.count) {
    const std::int64_t offset = index_at(bags.offsets, at);
    const bool wrong = at == 0 ? offset != 0 : offset < index_at(bags.offsets, at - 1);
    if (wrong || (at == bags.count && offset != bags.key_count)) note_fault(&p.faults->offset, at);
  }
  if (at >= bags.key_count) return;
  const std::int64_t key = index_at(bags.keys, at);
  if (key < 0 || key >= p.table_rows) note_fault(&p.faults->key, at);
  if (p.rows == nullptr) return;
  p.rows[at] = static_cast<std::uint32_t>(key);
  p.terms.set(at, term_of(bags, at));
}

}  // namespace unspool::gpu::embedding
