#pragma once

// Reads a tile's codes (tile_layout.h), four at a time.

#include "backend/cuda/kernels/quantised/kinds.cuh"
#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

inline constexpr std::uint32_t kEachByte = 0x01010101;

/// A slot's bits of one plane, moved up to `place` in each byte and ORed with `others`.
__device__ __forceinline__ std::uint32_t plane_slot(std::uint32_t word, int plane_bits, int slot, int place = 0,
                                                    std::uint32_t others = 0) {
  const int from = slot * plane_bits % 8;
  const std::uint32_t moved = from >= place ? word >> (from - place) : word << (place - from);
  const std::uint32_t mask = ((1U << plane_bits) - 1) * kEachByte << place;
  return place == 0 ? moved & mask : ptx::mask_or(moved, mask, others);
}

/// The table's bytes for a slot of 4-bit codes.
__device__ __forceinline__ std::uint32_t table_slot(std::uint32_t word, int slot, const TileLayout& layout) {
  // A permutation looks up four codes in eight bytes. Each code's top bit then picks one of two such results.
  const auto look_up = [&](std::uint32_t codes) {
    return __byte_perm(__byte_perm(layout.table[0], layout.table[1], codes),
                       __byte_perm(layout.table[2], layout.table[3], codes), ptx::mask_or(codes >> 1, 0x4444, 0x3210));
  };
  return __byte_perm(look_up(word), look_up(word >> 16), slot % 2 == 0 ? 0x6420 : 0x7531);
}

/// One lane's codes of a tile.
struct LaneCodes {
  /// From shared or global memory.
  template <class Kind>
  __device__ __forceinline__ void load(const char* tile, int lane) {
    constexpr int kMain = main_plane_bits(Kind::kBits);
    load_plane<kMain>(tile, lane, words);
    load_plane<Kind::kBits - kMain>(tile + plane_bytes(kMain), lane, words + 4);
  }

  /// A byte for each of a slot's codes: as it is stored, or for a table what it stands for.
  template <class Kind>
  __device__ __forceinline__ std::uint32_t bytes(int slot, const TileLayout& layout) const {
    constexpr int kMain = main_plane_bits(Kind::kBits);
    constexpr int kExtra = Kind::kBits - kMain;
    const std::uint32_t word = words[slot * kMain / 8];
    if constexpr (Kind::kKind == CodeKind::kTable) return table_slot(word, slot, layout);
    const std::uint32_t low = plane_slot(word, kMain, slot);
    return kExtra == 0 ? low : plane_slot(words[4 + slot * kExtra / 8], kExtra, slot, kMain, low);
  }

  /// The main plane's, and from the fifth on the extra plane's.
  std::uint32_t words[8];

 private:
  template <int kPlaneBits>
  __device__ __forceinline__ static void load_plane(const char* plane, int lane, std::uint32_t* to) {
    if constexpr (kPlaneBits == 1) to[0] = reinterpret_cast<const std::uint32_t*>(plane)[lane];
    if constexpr (kPlaneBits == 2) {
      const uint2 two = reinterpret_cast<const uint2*>(plane)[lane];
      to[0] = two.x;
      to[1] = two.y;
    }
    constexpr int kLoads = kPlaneBits / 4;
#pragma unroll
    for (int first = 0; first < kLoads; ++first) {
      const uint4 four = *reinterpret_cast<const uint4*>(plane + word_in_plane(kPlaneBits, lane, first));
      to[first] = four.x;
      to[first + kLoads] = four.y;
      to[first + 2 * kLoads] = four.z;
      to[first + 3 * kLoads] = four.w;
    }
  }
};

}  // namespace unspool::cuda
