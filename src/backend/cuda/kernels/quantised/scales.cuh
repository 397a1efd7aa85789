#pragma once

// Reads a tile's scales and offsets (tile_layout.h), exactly as quant::scale_of() does.

#include "backend/cuda/kernels/quantised/kinds.cuh"
#include "backend/cuda/kernels/vector.cuh"
#include "unspool/gpu/warp/collectives.cuh"

namespace unspool::cuda {

/// The number in a word's lowest bits.
__device__ __forceinline__ float number_of(quant::Field field, std::uint32_t word) {
  switch (field.encoding) {
    case quant::Encoding::kInteger:
      // The lowest mantissa bit of 2^23 is worth 1, so ORing bits in makes them a float without a slow conversion.
      return __uint_as_float(ptx::mask_or(word, (1U << field.bits) - 1, 0x4b000000)) -
             (0x1p23F + static_cast<float>(field.bias));
    case quant::Encoding::kE4M3: return __uint_as_float((word & 0x80) << 24 | (word & 0x7f) << 20) * 0x1p120F;
    case quant::Encoding::kE8M0: return __uint_as_float(max((word & 0xff) << 23, 0x400000U));
    case quant::Encoding::kF16: return ptx::unpack<gpu::F16>(word).x;
    case quant::Encoding::kF32: return __uint_as_float(word << (32 - field.bits));
    default: return 1;
  }
}

/// A group's numbers for a lane's upper row (x) and its lower (y). The offset is of the format's own sort.
struct GroupScale {
  float2 scale;
  float2 offset;
};

/// The fields for a lane's two rows in one half of a tile, as they were loaded.
class ScaleBits {
 public:
  /// It needs no format as a constant, so a kernel can load long before it decodes. It may read one word past the tile.
  __device__ __forceinline__ void load(const TileLayout& layout, const char* tile, const char* tail, int lane,
                                       int half) {
    const int at = layout.unit_of(lane, half) * layout.unit_bytes;
    const auto* words = reinterpret_cast<const std::uint32_t*>(tile + plane_bytes(layout.code_bits) + (at & ~3));
    if (layout.unit_bytes > 0) group_ = {words[0], layout.unit_bytes == 2 || layout.unit_bytes == 4 ? 0 : words[1]};
    if (layout.tail_bytes == 32) block_.x = reinterpret_cast<const std::uint32_t*>(tail)[lane / 4];
    if (layout.tail_bytes == 64) block_ = reinterpret_cast<const uint2*>(tail)[lane / 4];
  }

  /// For one of the half's two quarters.
  template <quant::FormatId kId>
  __device__ __forceinline__ GroupScale decode(int lane, int half, int quarter) const {
    constexpr TileLayout kLayout({kId});
    constexpr quant::Level kGroup = quant::describe(kId).group;
    constexpr quant::Level kBlock = quant::describe(kId).block;
    const int skipped = kLayout.unit_of(lane, half) * kLayout.unit_bytes % 4 * 8;
    const std::uint64_t unit = (std::uint64_t{group_.y} << 32 | group_.x) >> skipped;
    const auto of_row = [&](int lower) {
      const int index = lower * kLayout.groups_in_unit + quarter % kLayout.groups_in_unit;
      const std::uint64_t group = unit >> index * kGroup.bits();
      const std::uint64_t block = kLayout.tail_bytes == 32 ? block_.x >> 16 * lower : lower == 0 ? block_.x : block_.y;
      const auto at = [](std::uint64_t word, int shift) { return static_cast<std::uint32_t>(word >> shift); };
      return float2{number_of(kGroup.scale, at(group, 0)) * number_of(kBlock.scale, at(block, 0)),
                    number_of(kGroup.offset, at(group, kGroup.scale.bits)) *
                        number_of(kBlock.offset, at(block, kBlock.scale.bits))};
    };
    const float2 upper = of_row(0);
    const float2 lower = of_row(1);
    return {{upper.x, lower.x}, kLayout.offsets == 0 ? float2{} : float2{upper.y, lower.y}};
  }

  /// Their units are 24 bits of integers, under blocks of f16.
  __host__ __device__ static constexpr bool has_small_form(quant::FormatId id) {
    return id == quant::FormatId::kQ4K || id == quant::FormatId::kQ5K;
  }
  static constexpr int kSmallExponent = 38;

  /// As decode() in half the instructions, but the scale is 2^kSmallExponent times too small, and the offset
  /// 2^kOffsetExponent times. Each integer stays where it lies, as a subnormal float.
  template <quant::FormatId kId, int kOffsetExponent>
  __device__ __forceinline__ GroupScale decode_small(int lane, int half) const {
    constexpr TileLayout kLayout({kId});
    constexpr int kBits = quant::describe(kId).group.scale.bits;
    const int skipped = kLayout.unit_of(lane, half) * kLayout.unit_bytes % 4 * 8;
    const auto unit = static_cast<std::uint32_t>((std::uint64_t{group_.y} << 32 | group_.x) >> skipped);
    const auto product = [&](int field, float factor, int exponent) {
      const int place = field * kBits;
      return __uint_as_float(unit & ((1U << kBits) - 1) << place) *
             (factor * __uint_as_float((127 + 149 - place - exponent) << 23));
    };
    const float2 upper = ptx::unpack<gpu::F16>(block_.x);
    const float2 lower = ptx::unpack<gpu::F16>(block_.y);
    return {{product(0, upper.x, kSmallExponent), product(2, lower.x, kSmallExponent)},
            {product(1, upper.y, kOffsetExponent), product(3, lower.y, kOffsetExponent)}};
  }

  /// As decode(), in a form that all formats share: a weight is scale * byte - offset, for a byte of LaneCodes::bytes()
  /// in the float_kind(). Both are still exact. An E4M3 byte counts as its value.
  template <quant::FormatId kId>
  __device__ __forceinline__ GroupScale decode_for_bytes(int lane, int half, int quarter) const {
    constexpr CodeKind kKind = kind_of(quant::describe(kId));
    constexpr quant::Offset kOffset = quant::describe(kId).offset;
    constexpr float kFactor = kKind == CodeKind::kE2M1 ? 0.5F : 1;
    constexpr float kBias = Kind<float_kind(kKind), false>::kCentre;
    const GroupScale own = decode<kId>(lane, half, quarter);
    if constexpr (kOffset == quant::Offset::kMinimum) return own;
    const float2 scale{own.scale.x * kFactor, own.scale.y * kFactor};
    const float2 zero = kOffset == quant::Offset::kZeroPoint ? own.offset : float2{kBias, kBias};
    return {scale, {scale.x * zero.x, scale.y * zero.y}};
  }

 private:
  uint2 group_{};
  uint2 block_{};
};

}  // namespace unspool::cuda
