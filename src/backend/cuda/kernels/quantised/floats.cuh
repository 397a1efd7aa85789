#pragma once

// Dequantises to fp32, with the exact values of quant::dequantise(). A byte alone in a word is a subnormal float, so
// one multiply-add makes a weight of it, and no conversion is needed. The multiplier would overflow, though, so the
// weight comes out 2^64 times too small, and the caller makes up for that in its sums.

#include "backend/cuda/kernels/quantised/codes.cuh"
#include "backend/cuda/kernels/quantised/scales.cuh"
#include "backend/cuda/kernels/types.h"

namespace unspool::cuda {

inline constexpr float kShrunk = 0x1p64F;
/// Larger scales overflow here.
inline constexpr float kLargestScale = 0x1p42F;

/// For a row's group: shrunk weight = subnormal * multiplier + addend.
struct FloatScale {
  float multiplier;
  float addend;

  __device__ __forceinline__ static FloatScale of(bool is_e4m3, float scale, float offset) {
    return {scale * (is_e4m3 ? 0x1p56F : 0x1p85F), offset * -0x1p-64F};
  }

  /// A slot's shrunk weights, in the order of K.
  __device__ __forceinline__ float4 weights(bool is_e4m3, std::uint32_t bytes) const {
    const auto weight = [&](std::uint32_t index) {
      const std::uint32_t bits = is_e4m3
                                     ? static_cast<int>(__byte_perm(bytes, 0, index << 12 | 0x444)) >> 4 & 0x87f00000
                                     : __byte_perm(bytes, 0, 0x4440 | index);
      return fmaf(__uint_as_float(bits), multiplier, addend);
    };
    return {weight(0), weight(2), weight(1), weight(3)};
  }

  /// The same for the nibbles from bit `first` of each byte. Most stay where they lie, and get a smaller multiplier.
  __device__ __forceinline__ float4 nibble_weights(std::uint32_t word, int first) const {
    const auto weight = [&](int index) {
      const int place = first + index % 2 * 8;
      return fmaf(__uint_as_float(word >> index / 2 * 16 & 15U << place),
                  multiplier * (1.0F / static_cast<float>(1 << place)), addend);
    };
    return {weight(0), weight(2), weight(1), weight(3)};
  }
};

/// What one lane decodes of a half of a tile, for the four lanes that share its rows.
template <class Kind>
class HalfScales {
 public:
  static constexpr bool kIsE4M3 = Kind::kKind == CodeKind::kE4M3;

  __device__ __forceinline__ HalfScales(quant::FormatId id, const ScaleBits& bits, int lane, int half) {
    with_format_of<Kind>(id, [&](auto format) {
      constexpr quant::FormatId kId = decltype(format)::value;
      if constexpr (ScaleBits::has_small_form(kId)) {
        constexpr float kFactor = 0x1p85F * (std::int64_t{1} << ScaleBits::kSmallExponent);
        const GroupScale both = bits.decode_small<kId, 64>(lane, half);
        at_[0][0] = {both.scale.x * kFactor, -both.offset.x};
        at_[0][1] = {both.scale.y * kFactor, -both.offset.y};
      } else {
#pragma unroll
        for (int group = 0; group < Kind::kGroupsInHalf; ++group) {
          const GroupScale both = bits.decode_for_bytes<kId>(lane, half, group);
          at_[group][0] = FloatScale::of(kIsE4M3, both.scale.x, both.offset.x);
          at_[group][1] = FloatScale::of(kIsE4M3, both.scale.y, both.offset.y);
        }
      }
    });
  }

  /// Calls visit(quarter, upper weights, lower weights) for the half's two quarters, with the scales of lane `source`.
  template <class Visit>
  __device__ __forceinline__ void dequantise(const LaneCodes& codes, const TileLayout& layout, int half, int source,
                                             Visit visit) const {
    FloatScale rows[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (i < Kind::kGroupsInHalf) {
        rows[0] = shared(at_[i][0], source);
        rows[1] = shared(at_[i][1], source);
      }
      const int quarter = 2 * half + i;
      const auto weights = [&](int lower) {
        if constexpr (Kind::kKind == CodeKind::kInt4)
          return rows[lower].nibble_weights(codes.words[quarter], 4 * lower);
        return rows[lower].weights(kIsE4M3, codes.bytes<Kind>(2 * quarter + lower, layout));
      };
      visit(quarter, weights(0), weights(1));
    }
  }

 private:
  __device__ __forceinline__ static FloatScale shared(FloatScale own, int source) {
    const float multiplier = __uint_as_float(ptx::shuffle(__float_as_uint(own.multiplier), source));
    // A multiplication is cheaper than a shuffle.
    if constexpr (!Kind::kHasOffsets) return {multiplier, -multiplier * __uint_as_float(Kind::kCentre)};
    return {multiplier, __uint_as_float(ptx::shuffle(__float_as_uint(own.addend), source))};
  }

  FloatScale at_[Kind::kGroupsInHalf][2];
};

/// Eight weights of one row of any format, for a thread that works alone: in a quarter, the four columns from
/// 4 * `which` on, and the four that lie eight further on.
class RowChunk {
 public:
  RowChunk() = default;

  /// `quarter` counts along the whole row.
  __device__ __forceinline__ RowChunk(const PackedMatrix& weight, int row, int quarter, int which)
      : layout_(&weight.tiles), lane_(row % 8 * 4 + 2 * which), slot_(quarter % 4 * 2 + row / 8 % 2) {
    const int panel = row / PackedMatrix::kPanelRows;
    const char* tile = weight.quantised_tile(panel, quarter / 4);
    const auto load = [&](const char* plane, int bits) {
      const auto word = [&](int lane) {
        // The next quarters read the same lines again, so these loads go through the multiprocessor's L1 cache.
        return ptx::load_input(
            reinterpret_cast<const std::uint32_t*>(plane + word_in_plane(bits, lane, slot_ * bits / 8)));
      };
      return uint2{word(lane_), word(lane_ + 1)};
    };
    main_ = load(tile, main_bits());
    if (extra_bits() > 0) extra_ = load(tile + plane_bytes(main_bits()), extra_bits());
    scales_.load(*layout_, tile, weight.tail(panel, quarter / 4), lane_, slot_ / 4);
  }

  /// The first four for 0, and the second for 1.
  __device__ __forceinline__ float4 half(int which) const {
    GroupScale both{};
    quant::with_format(layout_->format, [&](auto format) {
      both = scales_.decode_for_bytes<decltype(format)::value>(lane_, slot_ / 4, slot_ / 2 % 2);
    });
    const bool is_e4m3 = layout_->kind == CodeKind::kE4M3;
    const FloatScale scale = slot_ % 2 == 0 ? FloatScale::of(is_e4m3, both.scale.x, both.offset.x)
                                            : FloatScale::of(is_e4m3, both.scale.y, both.offset.y);
    const std::uint32_t four =
        __byte_perm(bytes(main_.x, extra_.x), bytes(main_.y, extra_.y), which == 0 ? 0x6240 : 0x7351);
    return scale.weights(is_e4m3, four) * kShrunk;
  }

 private:
  __device__ int main_bits() const { return main_plane_bits(layout_->code_bits); }
  __device__ int extra_bits() const { return layout_->code_bits - main_bits(); }

  __device__ __forceinline__ std::uint32_t bytes(std::uint32_t main, std::uint32_t extra) const {
    if (float_kind(layout_->kind) == CodeKind::kTable) return table_slot(main, slot_, *layout_);
    return plane_slot(main, main_bits(), slot_) | plane_slot(extra, extra_bits(), slot_) << main_bits();
  }

  const TileLayout* layout_ = nullptr;
  int lane_ = 0;
  int slot_ = 0;
  uint2 main_{};
  uint2 extra_{};
  ScaleBits scales_;
};

}  // namespace unspool::cuda
