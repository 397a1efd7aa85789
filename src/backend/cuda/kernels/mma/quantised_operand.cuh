#pragma once

// Dequantises a tile into a tensor core's operand, in registers. A group's scale and offset are worked out in fp32 and
// rounded to T, and one multiply-add applies them to two codes. All kernels share this, so they give the same bits.
//
// No code needs a conversion from an integer. In f16 it is ORed into the mantissa of a power of two, which an addition
// takes away again. In bf16 its bits alone are a subnormal number. The multiplier for that would overflow, so weights
// come out kOperandUnit times too small, and the caller makes up for it in its sums.

#include "backend/cuda/kernels/quantised/codes.cuh"
#include "backend/cuda/kernels/quantised/scales.cuh"

namespace unspool::cuda::mma {

template <class T>
inline constexpr int kUnitExponent = std::is_same_v<T, gpu::F16> ? 0 : 48;
template <class T>
inline constexpr float kOperandUnit = static_cast<float>(std::int64_t{1} << kUnitExponent<T>);

/// Arithmetic on pairs of T.
template <class T>
struct Pairs {
  static constexpr bool kIsF16 = std::is_same_v<T, gpu::F16>;
  static constexpr int kMantissaBits = kIsF16 ? 10 : 7;
  static constexpr int kExponentBias = kIsF16 ? 15 : 127;
  static constexpr std::uint32_t kBoth = 0x10001;
  static constexpr std::uint32_t kSigns = 0x8000 * kBoth;

  __device__ static constexpr std::uint32_t powers_of_two(int first, int second) {
    return static_cast<std::uint32_t>((kExponentBias + first) | (kExponentBias + second) << 16) << kMantissaBits;
  }
  __device__ static constexpr std::uint32_t power_of_two(int exponent) { return powers_of_two(exponent, exponent); }

  __device__ __forceinline__ static std::uint32_t add(std::uint32_t a, std::uint32_t b) {
    return ptx::multiply_add_pairs<T>(a, power_of_two(0), b);
  }
  __device__ __forceinline__ static std::uint32_t multiply(std::uint32_t a, std::uint32_t b) {
    return ptx::multiply_add_pairs<T>(a, b, kSigns);
  }
  /// Times 2^first and 2^second.
  __device__ __forceinline__ static std::uint32_t shifted(std::uint32_t a, int first, int second) {
    return first == 0 && second == 0 ? a : multiply(a, powers_of_two(first, second));
  }
};

/// A tile's scales for a lane's two rows, as pairs of T. One lane decodes them, and four use them.
template <class T, class Kind>
class TileScales {
 public:
  static constexpr int kWords = Kind::kGroupsInTile * (Kind::kHasOffsets ? 2 : 1);

  TileScales() = default;

  /// These two are for scales of four words.
  __device__ __forceinline__ explicit TileScales(uint4 words) {
    const std::uint32_t at[] = {words.x, words.y, words.z, words.w};
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      scales_[group] = at[group];
      offsets_[group] = Kind::kHasOffsets ? at[(kGroups + group) % 4] : centring(at[group]);
    }
  }
  __device__ __forceinline__ uint4 words() const {
    return {scales_[0], scales_[1], Kind::kHasOffsets ? offsets_[0] : scales_[2 % kGroups],
            Kind::kHasOffsets ? offsets_[1] : scales_[3 % kGroups]};
  }

  /// The tile and its tail lie in shared or global memory.
  __device__ __forceinline__ TileScales(quant::FormatId id, int lane, const char* tile, const char* tail) {
    with_format_of<Kind>(id, [&](auto format) {
      constexpr quant::FormatId kId = decltype(format)::value;
      constexpr TileLayout kLayout({kId});
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const int half = group / Kind::kGroupsInHalf;
        ScaleBits bits;
        bits.load(kLayout, tile, tail, lane, half);
        if constexpr (!P::kIsF16 && ScaleBits::has_small_form(kId)) {
          keep_small(group, bits.decode_small<kId, kUnitExponent<T>>(lane, half));
        } else {
          keep<kLayout.offsets != 0>(group, bits.decode<kId>(lane, half, group % Kind::kGroupsInHalf));
        }
      }
    });
  }

  /// Those of the lane with the same rows and this `lane % 4`. The whole warp calls it.
  __device__ __forceinline__ TileScales of_neighbour(int lane, int index) const {
    const int source = (lane & 28) | index;
    TileScales other;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      other.scales_[group] = ptx::shuffle(scales_[group], source);
      other.offsets_[group] =
          Kind::kHasOffsets ? ptx::shuffle(offsets_[group], source) : centring(other.scales_[group]);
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
      const std::uint32_t offset = ptx::repeat_half(offsets_[group], lower);
      const std::uint32_t two = numbers(codes, 2 * quarter + lower, i / 2, layout);
      if constexpr (kHasZeroPoints) {
        const std::uint32_t step = P::power_of_two(P::kIsF16 ? 0 : kScaleExponent - place_of(lower));
        pairs[i] = P::multiply(ptx::multiply_add_pairs<T>(two, step, offset), scale);
      } else if constexpr (Kind::kHasOffsets || (kIsInteger && !P::kIsF16)) {
        pairs[i] = ptx::multiply_add_pairs<T>(two, scale, offset);
      } else {
        pairs[i] = P::multiply(two, scale);
      }
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
  }

 private:
  using P = Pairs<T>;
  static constexpr CodeKind kKind = Kind::kKind;
  static constexpr int kGroups = Kind::kGroupsInTile;
  static constexpr bool kHasZeroPoints = kKind == CodeKind::kZeroInt4 || kKind == CodeKind::kZeroInt8;
  static constexpr bool kIsInteger = kKind != CodeKind::kE2M1 && kKind != CodeKind::kE4M3;
  static constexpr bool kIsNibble = kKind == CodeKind::kInt4 || kKind == CodeKind::kZeroInt4;
  /// The power of two by which numbers() falls short, less that of the unit.
  static constexpr int kScaleExponent = (kKind == CodeKind::kE4M3   ? P::kExponentBias - 7
                                         : P::kIsF16                ? 0
                                         : kKind == CodeKind::kE2M1 ? P::kExponentBias - 1
                                                                    : P::kExponentBias - 1 + P::kMantissaBits) -
                                        kUnitExponent<T>;

  /// The bit at which a row's codes start. The lower row's nibbles stay where they lie.
  __device__ static constexpr int place_of(int lower) { return kIsNibble ? 4 * lower : 0; }
  /// The offset of a symmetric format, which is exact.
  __device__ __forceinline__ static std::uint32_t centring(std::uint32_t scales, std::uint32_t rest = P::kSigns) {
    constexpr std::uint32_t kMinusCentres = P::kSigns | Kind::kCentre | Kind::kCentre << (16 + place_of(1));
    return P::kIsF16 || !kIsInteger ? rest : ptx::multiply_add_pairs<T>(scales, kMinusCentres, rest);
  }

  template <bool kHasOffset>
  __device__ __forceinline__ void keep(int group, const GroupScale& both) {
    const auto shrunk = [](float upper, float lower) {
      return P::shifted(ptx::pack<T>(upper, lower), -kUnitExponent<T>, -kUnitExponent<T>);
    };
    if constexpr (kHasZeroPoints) {
      constexpr float kUpper = P::kIsF16 ? -1024 : 0;
      constexpr float kLower = kUpper / (1 << place_of(1));
      scales_[group] = ptx::pack<T>(both.scale.x, both.scale.y);
      offsets_[group] = shrunk(kUpper - both.offset.x, kLower - both.offset.y);
      return;
    } else if constexpr (P::kIsF16) {
      // Before the rounding, because the scale of an E4M3 could otherwise be subnormal.
      constexpr float kFactor = 1 << kScaleExponent;
      scales_[group] = ptx::pack<T>(both.scale.x * kFactor, both.scale.y * kFactor);
    } else {
      scales_[group] =
          P::shifted(ptx::pack<T>(both.scale.x, both.scale.y), kScaleExponent, kScaleExponent - place_of(1));
    }
    // A minimum is reckoned from the weight at the centre, where the rounding of the scale then does no harm.
    constexpr float kCentre = Kind::kCentre;
    offsets_[group] = centring(scales_[group], kHasOffset ? shrunk(fmaf(both.scale.x, kCentre, -both.offset.x),
                                                                   fmaf(both.scale.y, kCentre, -both.offset.y))
                                                          : P::kSigns);
  }

  /// The same bits, from ScaleBits::decode_small().
  __device__ __forceinline__ void keep_small(int group, const GroupScale& both) {
    constexpr int kExponent = kScaleExponent + ScaleBits::kSmallExponent;
    constexpr float kCentre = static_cast<float>(Kind::kCentre) / (1 << (kUnitExponent<T> - ScaleBits::kSmallExponent));
    scales_[group] = P::shifted(ptx::pack<T>(both.scale.x, both.scale.y), kExponent, kExponent - place_of(1));
    offsets_[group] = centring(scales_[group], ptx::pack<T>(fmaf(both.scale.x, kCentre, -both.offset.x),
                                                            fmaf(both.scale.y, kCentre, -both.offset.y)));
  }

  /// Two of a slot's codes as exact numbers: columns 0 and 1, or on the right 8 and 9. In f16 an integer comes less its
  /// centre, or with the power of two that its zero point's offset takes away.
  __device__ __forceinline__ static std::uint32_t numbers(const LaneCodes& codes, int slot, int right,
                                                          const TileLayout& layout) {
    constexpr std::uint32_t kBoth = P::kBoth;
    // A small float's bits, as the end of T's exponent and the start of its mantissa, read as its value times a power
    // of two.
    if constexpr (kKind == CodeKind::kE2M1) {
      const std::uint32_t word = codes.words[slot / 2] >> 8 * right;
      const int from = 4 * (slot % 2);
      constexpr std::uint32_t kMagnitudes = 7 * kBoth << (P::kMantissaBits - 1);
      // One multiplication copies the code to both places.
      if constexpr (!P::kIsF16) return (word & 15 * kBoth << from) * (0x1040U >> from) & (kMagnitudes | P::kSigns);
      return P::multiply(ptx::mask_or(word << (9 - from), kMagnitudes, word << (12 - from) & P::kSigns),
                         P::power_of_two(P::kExponentBias - 1));
    } else if constexpr (kKind == CodeKind::kE4M3) {
      const std::uint32_t tops = codes.words[slot] << 8 * (1 - right);
      constexpr int kShift = 11 - P::kMantissaBits;
      return ptx::mask_or(tops >> kShift, 0x7f00 * kBoth >> kShift, tops & P::kSigns);
    } else {
      const int place = place_of(slot % 2);
      const std::uint32_t carriers = P::kIsF16 ? P::power_of_two(P::kMantissaBits - place) : 0;
      const std::uint32_t carried =
          kIsNibble ? ptx::mask_or(codes.words[slot / 2] >> 8 * right, 15 * kBoth << place, carriers)
                    : __byte_perm(codes.bytes<Kind>(slot, layout), carriers, right == 0 ? 0x5250 : 0x5351);
      if constexpr (!P::kIsF16 || kHasZeroPoints) return carried;
      return P::add(carried, P::kSigns | carriers | Kind::kCentre * kBoth << place);
    }
  }

  std::uint32_t scales_[kGroups];
  std::uint32_t offsets_[kGroups];
};

__device__ __forceinline__ char* shared_pointer(ptx::SharedAddress address) {
  return ptx::shared_memory() + (address - ptx::shared_base());
}

}  // namespace unspool::cuda::mma
