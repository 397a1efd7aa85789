#pragma once

// Dequantises a tile into a tensor core's operand, in registers. A code less its centre is exact in T. One multiply-add
// then applies the group's scale and offset, which were worked out in fp32 and rounded to T. All kernels share this, so
// they give the same bits.

#include "backend/cuda/kernels/quantised/codes.cuh"
#include "backend/cuda/kernels/quantised/scales.cuh"

namespace unspool::cuda::mma {

/// Constants as pairs of T.
template <class T>
struct Pairs {
  static constexpr bool kIsF16 = std::is_same_v<T, gpu::F16>;
  static constexpr int kMantissaBits = kIsF16 ? 10 : 7;
  static constexpr int kExponentBias = kIsF16 ? 15 : 127;
  static constexpr std::uint32_t kBoth = 0x10001;
  static constexpr std::uint32_t kSigns = 0x8000 * kBoth;
  /// The power of two whose lowest mantissa bit is worth 1. ORing a code in adds it, without a conversion.
  static constexpr int kCarrier = 1 << kMantissaBits;

  __device__ static constexpr std::uint32_t power_of_two(int exponent) {
    return static_cast<std::uint32_t>((kExponentBias + exponent) << kMantissaBits) * kBoth;
  }

  __device__ __forceinline__ static std::uint32_t add(std::uint32_t a, std::uint32_t b) {
    return ptx::multiply_add_pairs<T>(a, power_of_two(0), b);
  }
  __device__ __forceinline__ static std::uint32_t multiply(std::uint32_t a, std::uint32_t b) {
    return ptx::multiply_add_pairs<T>(a, b, kSigns);
  }
};

/// A tile's scales for a lane's two rows, as pairs of T. One lane decodes them, and four use them.
template <class T, class Kind>
class TileScales {
 public:
  TileScales() = default;

  /// The tile and its tail lie in shared or global memory.
  __device__ __forceinline__ TileScales(quant::FormatId id, const char* tile, const char* tail) {
    with_format_of<Kind>(id, [&](auto format) {
      constexpr quant::FormatId kId = decltype(format)::value;
      constexpr TileLayout kLayout({kId});
      const int lane = gpu::lane_index();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ScaleBits bits;
        bits.load(kLayout, tile, tail, lane, half);
#pragma unroll
        for (int i = 0; i < Kind::kGroupsInHalf; ++i) {
          keep<kLayout.offsets != 0>(half * Kind::kGroupsInHalf + i, bits.decode<kId>(lane, half, i));
        }
      }
    });
  }

  /// Those of the lane with the same rows and this `lane % 4`. The whole warp calls it.
  __device__ __forceinline__ TileScales of_neighbour(int index) const {
    const int source = (gpu::lane_index() & 28) | index;
    TileScales other;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      other.scales_[group] = ptx::shuffle(scales_[group], source);
      if constexpr (Kind::kHasOffsets) other.offsets_[group] = ptx::shuffle(offsets_[group], source);
    }
    return other;
  }

  /// The first operand of ptx::mma(), for one quarter of the tile.
  __device__ __forceinline__ uint4 operand(const LaneCodes& codes, int quarter, const TileLayout& layout) const {
    const int group = quarter * kGroups / 4;
    std::uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int lower = i % 2;
      const std::uint32_t scale = ptx::repeat_half(scales_[group], lower);
      const std::uint32_t offset = Kind::kHasOffsets ? ptx::repeat_half(offsets_[group], lower) : P::kSigns;
      pairs[i] = ptx::multiply_add_pairs<T>(numbers(codes, 2 * quarter + lower, i / 2, layout, offset), scale,
                                            kHasZeroPoints ? P::kSigns : offset);
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
  }

 private:
  using P = Pairs<T>;
  static constexpr CodeKind kKind = Kind::kKind;
  static constexpr int kGroups = 2 * Kind::kGroupsInHalf;
  static constexpr bool kHasZeroPoints = kKind == CodeKind::kZeroInt4 || kKind == CodeKind::kZeroInt8;
  static constexpr bool kFitsCarrier = Kind::kCentre * 2 <= P::kCarrier;

  template <bool kHasOffset>
  __device__ __forceinline__ void keep(int group, const GroupScale& both) {
    // In f16 an E4M3 comes 2^8 times too small, and its scale could otherwise be subnormal.
    constexpr float kFactor = kKind == CodeKind::kE4M3 && P::kIsF16 ? 256 : 1;
    scales_[group] = ptx::pack<T>(both.scale.x * kFactor, both.scale.y * kFactor);
    if constexpr (kHasZeroPoints) {
      constexpr float kStart = kFitsCarrier ? -P::kCarrier : Kind::kCentre;
      offsets_[group] = ptx::pack<T>(kStart - both.offset.x, kStart - both.offset.y);
    } else if constexpr (kHasOffset) {
      // The weight at the centre is small, so rounding it costs less than rounding the minimum would.
      constexpr float kCentre = Kind::kCentre;
      offsets_[group] =
          ptx::pack<T>(fmaf(both.scale.x, kCentre, -both.offset.x), fmaf(both.scale.y, kCentre, -both.offset.y));
    } else {
      offsets_[group] = P::kSigns;
    }
  }

  /// Two of a slot's codes as exact numbers, less their centre or zero point: columns 0 and 1, or on the right 8 and 9.
  __device__ __forceinline__ static std::uint32_t numbers(const LaneCodes& codes, int slot, int right,
                                                          const TileLayout& layout,
                                                          [[maybe_unused]] std::uint32_t zero_point) {
    constexpr std::uint32_t kBoth = P::kBoth;
    constexpr std::uint32_t kCarriers = P::power_of_two(P::kMantissaBits);
    // A small float's bits, as the end of T's exponent and the start of its mantissa, read as its value times a power
    // of two.
    if constexpr (kKind == CodeKind::kE2M1) {
      const std::uint32_t word = codes.words[slot / 2] >> 8 * right;
      const int from = 4 * (slot % 2);
      constexpr std::uint32_t kMagnitudes = 7 * kBoth << (P::kMantissaBits - 1);
      // In bf16 one multiplication copies the code to both places.
      const std::uint32_t small = P::kIsF16
                                      ? ptx::mask_or(word << (9 - from), kMagnitudes, word << (12 - from) & P::kSigns)
                                      : (word & 15 * kBoth << from) * (0x1040U >> from) & (kMagnitudes | P::kSigns);
      return P::multiply(small, P::power_of_two(P::kExponentBias - 1));
    } else if constexpr (kKind == CodeKind::kE4M3) {
      const std::uint32_t tops = codes.words[slot] << 8 * (1 - right);
      constexpr int kShift = 11 - P::kMantissaBits;
      const std::uint32_t small = ptx::mask_or(tops >> kShift, 0x7f00 * kBoth >> kShift, tops & P::kSigns);
      if constexpr (P::kIsF16) return small;
      return P::multiply(small, P::power_of_two(P::kExponentBias - 7));
    } else if constexpr (kFitsCarrier) {
      const std::uint32_t carried =
          __byte_perm(codes.bytes<Kind>(slot, layout), kCarriers, right == 0 ? 0x5250 : 0x5351);
      return P::add(carried, kHasZeroPoints ? zero_point : P::kSigns | kCarriers | Kind::kCentre * kBoth);
    } else {
      // A byte is too long for bf16's mantissa. Its low seven bits make 128 + low, and its top bit picks -128 or -256
      // to add to that.
      const std::uint32_t bytes = codes.bytes<Kind>(slot, layout) >> 8 * right;
      const std::uint32_t centred =
          P::add(ptx::mask_or(bytes, 0x7f * kBoth, kCarriers), ptx::mask_xor(bytes, 0x80 * kBoth, 0xc380 * kBoth));
      return kHasZeroPoints ? P::add(centred, zero_point) : centred;
    }
  }

  std::uint32_t scales_[kGroups];
  std::uint32_t offsets_[kGroups];
};

__device__ __forceinline__ const char* shared_pointer(ptx::SharedAddress address) {
  return ptx::shared_memory() + (address - ptx::shared_base());
}

}  // namespace unspool::cuda::mma
