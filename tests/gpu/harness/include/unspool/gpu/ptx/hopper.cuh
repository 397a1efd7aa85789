#pragma once

// Host versions of Hopper's instructions, for clusters of one block. Copies and products happen as they are issued.

#include "unspool/gpu/ptx/ptx.cuh"
#include "unspool/gpu/runtime/tensor_map.h"

#define UNSPOOL_GRID_CONSTANT

namespace unspool::gpu::ptx {

void init_barrier(SharedAddress barrier, int arrivals);
inline void publish_barriers() { __syncthreads(); }
void arrive_and_expect(SharedAddress barrier, int bytes);
void arrive_at(SharedAddress barrier, int rank);
void await_phase(SharedAddress barrier, int parity);

void load_box(SharedAddress to, const TensorMap& map, int3 at, SharedAddress barrier);
inline void load_box_to_pair(SharedAddress /*to*/, const TensorMap& /*map*/, int3 /*at*/, SharedAddress /*barrier*/) {
  std::abort();
}
inline void fence_for_store() {}
void store_box(const TensorMap& map, int3 at, SharedAddress from);

template <int kPending>
void await_stores() {}
template <int kRegisters>
void shrink_registers() {}
template <int kRegisters>
void grow_registers() {}

inline std::uint64_t describe_operand(SharedAddress start) { return start >> 4; }
inline void begin_products() {}
inline void commit_products() {}

template <int kPending, int kPieces>
void await_products(float4 (&/*sums*/)[kPieces]) {
  sync_warp();
}

struct HostProduct {
  float4* sums;
  int pieces;
  std::uint64_t operands[2];
  bool across[2];
  bool is_f16;
  bool accumulate;
  /// Replaces the first operand, unless null.
  const uint4* registers = nullptr;
};

void run_product(HostProduct product);

template <class T, bool kAcrossA, bool kAcrossB, int kPieces>
void wgmma(float4 (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  run_product({sums, kPieces, {a, b}, {kAcrossA, kAcrossB}, std::is_same_v<T, F16>, accumulate});
}

template <class T, bool kAcrossB>
void wgmma_from_registers(float4* sums, uint4 a, std::uint64_t b, bool accumulate) {
  run_product({sums, 8, {0, b}, {false, kAcrossB}, std::is_same_v<T, F16>, accumulate, &a});
}

}  // namespace unspool::gpu::ptx
