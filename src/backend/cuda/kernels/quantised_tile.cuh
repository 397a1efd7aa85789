#pragma once

// A quantised tile: the integer codes of 16 rows by 64 columns, and then their scales. A weight is code * scale. Codes
// lie in the order of a tensor core's operand, so that a lane dequantises its own words and needs no shuffle.
//
// Lane l has rows l / 4 and l / 4 + 8. In each quarter of 16 columns it has four pairs of neighbouring columns: pair p
// is in row l / 4 + 8 * (p % 2), from column 16 * quarter + 8 * (p / 2) + 2 * (l % 4) on. A pair's first code is in the
// low half of a word, and its second is 16 bits higher. Codes are stored with 2^(bits - 1) added.
//
//   4 bits   A uint4 for each lane. Word `quarter` has pair p at bit 4 * p.
//   6 bits   The four high bits in the same way. Then a uint2 for each lane with the two low bits: word quarter / 2
//            has pair p at bit 8 * (quarter % 2) + 2 * p.
//   8 bits   A uint4 for each lane with quarters 0 and 1, and then one with 2 and 3. Word 2 * (quarter % 2) + p / 2
//            has pair p at bit 8 * (p % 2).
//
// MXFP4's codes lie as 4 bits do, with nothing added.
//
// The scales follow as words, [l / 4][group], with the upper row's in the low half. They are f16 for tensor cores that
// work in f16, and otherwise bf16.

#include "backend/cuda/kernels/types.h"
#include "backend/cuda/kernels/vector.cuh"

namespace unspool::cuda {

/// One lane's share of a tile.
template <int kBits>
struct LaneCodes {
  static constexpr int kGroups = kBits == 8 ? 1 : 2;
  static constexpr int kScalesOffset = PackedMatrix::kTileValues * kBits / 8;
  static constexpr int kSecondOffset = 512;

  /// Loads a lane's share from a tile in shared or global memory.
  __device__ __forceinline__ static LaneCodes of(const char* tile, int lane) {
    LaneCodes codes{};
    codes.first = reinterpret_cast<const uint4*>(tile)[lane];
    if constexpr (kBits == 8) {
      codes.second = reinterpret_cast<const uint4*>(tile + kSecondOffset)[lane];
      codes.scales.x = reinterpret_cast<const std::uint32_t*>(tile + kScalesOffset)[lane / 4];
    } else {
      codes.scales = reinterpret_cast<const uint2*>(tile + kScalesOffset)[lane / 4];
    }
    if constexpr (kBits == 6) {
      const uint2 low = reinterpret_cast<const uint2*>(tile + kSecondOffset)[lane];
      codes.second = {low.x, low.y, 0, 0};
    }
    return codes;
  }

  /// Extracts a pair's stored codes to bit `kPlace` of each half of a word, and ORs in the bits of `others`.
  template <int kPlace = 0>
  __device__ __forceinline__ std::uint32_t pair(int quarter, int index, std::uint32_t others = 0) const {
    if constexpr (kBits == 8) {
      return field<8>(byte_word(quarter, index), 8 * (index % 2), kPlace, others);
    } else {
      if constexpr (kBits == 6)
        others = field<2>(word(second, quarter / 2), 8 * (quarter % 2) + 2 * index, kPlace, others);
      return field<4>(word(first, quarter), 4 * index, kPlace + kBits - 4, others);
    }
  }

  /// Both rows' scales for a quarter.
  __device__ __forceinline__ std::uint32_t scale_pair(int quarter) const {
    return kGroups == 1 || quarter < 2 ? scales.x : scales.y;
  }

  /// The word that holds a pair of 8-bit codes.
  __device__ __forceinline__ std::uint32_t byte_word(int quarter, int index) const {
    return word(quarter < 2 ? first : second, quarter % 2 * 2 + index / 2);
  }

  __device__ __forceinline__ static std::uint32_t word(uint4 words, int index) {
    return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
  }

  template <int kWidth>
  __device__ __forceinline__ static std::uint32_t field(std::uint32_t bits, int from, int to, std::uint32_t others) {
    return ptx::mask_or(from > to ? bits >> (from - to) : bits << (to - from), ((1U << kWidth) - 1) * 0x10001U << to,
                        others);
  }

  uint4 first;
  uint4 second;
  uint2 scales;
};

/// The value of the MXFP4 code in a word's lowest four bits. Its three bits of magnitude are the end of a float's
/// exponent and the start of its mantissa.
__device__ __forceinline__ float mxfp4_value(std::uint32_t code) {
  return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126F;
}

/// Calls `function` with a std::integral_constant for a quantised matrix's bits.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Function>
__host__ __device__ __forceinline__ void with_bits(int bits, Function function) {
  if (bits == 4) return function(std::integral_constant<int, 4>{});
  if (bits == 8) return function(std::integral_constant<int, 8>{});
  function(std::integral_constant<int, 6>{});
}

/// The same for any matrix, with 0 for floats.
template <class Function>
void with_bits_or_none(int bits, Function function) {
  if (bits == 0) return function(std::integral_constant<int, 0>{});
  with_bits(bits, function);
}

/// The same for a stack, which never has 6 bits, and with a std::bool_constant for MXFP4.
template <class Function>
void with_codes(const PackedStack& stack, Function function) {
  if (stack.mxfp4) return function(std::integral_constant<int, 4>{}, std::true_type{});
  if (stack.all.bits == 4) return function(std::integral_constant<int, 4>{}, std::false_type{});
  if (stack.all.bits == 8) return function(std::integral_constant<int, 8>{}, std::false_type{});
  function(std::integral_constant<int, 0>{}, std::false_type{});
}

/// The values of a quantised matrix in `column`, which is even, and the next. S is the type of its scales.
template <class S, int kBits>
__device__ __forceinline__ float2 quantised_pair(const PackedMatrix& matrix, int row, int column) {
  const auto codes = LaneCodes<kBits>::of(matrix.quantised_tile(row / PackedMatrix::kPanelRows, column / kPadding),
                                          row % 8 * 4 + column % 8 / 2);
  const int quarter = column % kPadding / 16;
  const int lower = row / 8 % 2;
  const std::uint32_t pair = codes.pair(quarter, column / 8 % 2 * 2 + lower);
  const float2 scales = ptx::unpack<S>(codes.scale_pair(quarter));
  const auto value = [&](std::uint32_t stored) {
    return static_cast<float>(static_cast<int>(stored) - (1 << (kBits - 1))) * (lower == 0 ? scales.x : scales.y);
  };
  return {value(pair & 0xffff), value(pair >> 16)};
}

}  // namespace unspool::cuda
