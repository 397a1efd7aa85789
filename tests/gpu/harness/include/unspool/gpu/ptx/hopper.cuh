#pragma once

// Host versions of Hopper's instructions, for clusters of one block. Copies and products happen as they are issued.

#include "unspool/gpu/ptx/ptx.cuh"
#include "unspool/gpu/runtime/tensor_map.h"

#define UNSPOOL_GRID_CONSTANT

namespace unspool::gpu::ptx {

inline bool elect_one() { return threadIdx.x % 32 == 0; }

void init_barrier(SharedAddress barrier, int arrivals);
inline void publish_barriers() { __syncthreads(); }
void arrive_and_expect(SharedAddress barrier, int bytes);
void arrive_at(SharedAddress barrier, int rank);
inline void arrive(SharedAddress barrier) { arrive_at(barrier, 0); }
void await_phase(SharedAddress barrier, int parity);

void load_box(SharedAddress to, const TensorMap& map, int3 at, SharedAddress barrier);
inline void load_box_to_pair(SharedAddress /*to*/, const TensorMap& /*map*/, int3 /*at*/, SharedAddress /*barrier*/) {
  std::abort();
}
inline void prefetch_range(const void* from, int bytes) {
  if ((reinterpret_cast<std::uintptr_t>(from) | bytes) % 16 != 0) std::abort();
  prefetch(from);
  prefetch(static_cast<const char*>(from) + bytes - 1);
}
inline void prefetch_map(const TensorMap& /*map*/) {}
inline void fence_for_store() {}
void store_box(const TensorMap& map, int3 at, SharedAddress from);

template <int kPending>
void await_stores() {}
template <int kRegisters>
void shrink_registers() {}
template <int kRegisters>
void grow_registers() {}

std::uint32_t pack_e4m3(float4 values);

inline constexpr std::uint64_t kShortRows = std::uint64_t{1} << 63;
inline std::uint64_t describe_operand(SharedAddress start) { return start >> 4; }
inline std::uint64_t describe_short_rows(SharedAddress start) { return start >> 4 | kShortRows; }
inline void begin_products() {}
inline void commit_products() {}

template <class Registers>
void settle(Registers& /*registers*/) {}

template <int kPending>
void await_products() {
  sync_warp();
}

template <int kPending, class Piece, int kPieces>
void await_products(Piece (&/*finished*/)[kPieces]) {
  sync_warp();
}

struct HostProduct {
  enum class Type { kF16, kBF16, kE4M3 };

  template <class T>
  static constexpr Type kTypeOf = std::is_same_v<T, F16> ? Type::kF16 : Type::kBF16;

  float4* sums;
  int pieces;
  std::uint64_t operands[2];
  bool across[2];
  Type type;
  bool accumulate;
  /// Replaces the first operand, unless null.
  const uint4* registers = nullptr;
};

void run_product(HostProduct product);

template <class T, bool kAcrossA, bool kAcrossB, int kPieces>
void wgmma(float4 (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  run_product({sums, kPieces, {a, b}, {kAcrossA, kAcrossB}, HostProduct::kTypeOf<T>, accumulate});
}

template <class T, bool kAcrossB, int kPieces>
void wgmma_from_registers(float4 (&sums)[kPieces], uint4 a, std::uint64_t b, bool accumulate) {
  run_product({sums, kPieces, {0, b}, {false, kAcrossB}, HostProduct::kTypeOf<T>, accumulate, &a});
}

template <int kPieces>
void wgmma_e4m3(float4 (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  run_product({sums, kPieces, {a, b}, {false, false}, HostProduct::Type::kE4M3, accumulate});
}

void run_byte_product(Four<int>* sums, int pieces, std::uint64_t a, std::uint64_t b, bool accumulate);

template <int kPieces>
void wgmma_bytes(Four<int> (&sums)[kPieces], std::uint64_t a, std::uint64_t b, bool accumulate) {
  run_byte_product(sums, kPieces, a, b, accumulate);
}

}  // namespace unspool::gpu::ptx
