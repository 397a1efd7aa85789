#pragma once

// The formats of quantised weights. Readers of files and back ends meet only here: a reader turns its file's bytes into
// the fields that a format describes (code_row.h), and a back end stores those fields in its own order, at the same
// width. Device code shares this header, so it is C++17.
//
// Each weight of a row has a code. Consecutive weights form groups, and groups form blocks, each of which may have a
// scale and an offset. A weight's scale is the product of its group's and its block's, and so is its offset.

#include <cstdint>
#include <type_traits>

#include "unspool/gpu/noise.h"

namespace unspool::quant {

/// How some bits are read as a number.
enum class Encoding : std::uint8_t {
  /// The field is absent, and counts as 1.
  kNone,
  /// Unsigned, less the field's bias.
  kInteger,
  /// An index into the format's table.
  kTable,
  /// FP4 and FP8.
  kE2M1,
  kE4M3,
  /// 2^(bits - 127).
  kE8M0,
  kF16,
  /// The upper bits of an f32: 16 are a bf16, and 19 hold any f16 or bf16.
  kF32,
};

struct Field {
  Encoding encoding = Encoding::kNone;
  int bits = 0;
  int bias = 0;
};

/// What a group or a block stores, in at most 32 bits: the scale, and above it the offset.
struct Level {
  Field scale{};
  Field offset{};

  UNSPOOL_HOST_DEVICE constexpr int bits() const { return scale.bits + offset.bits; }
};

enum class Offset : std::uint8_t {
  /// value = scale * code
  kNone,
  /// value = scale * code - offset
  kMinimum,
  /// value = scale * (code - offset), for an offset that is a whole number.
  kZeroPoint,
};

/// The numbers that 4-bit codes stand for.
struct Table {
  std::int8_t at[16];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code
};

struct Format {
  const char* name;
  /// Of 2, 3, 4, 5, 6 or 8 bits.
  Field code;
  /// 16, 32 or 64.
  int group_columns;
  Level group;
  /// A block's size belongs to the weight.
  Level block{};
  Offset offset = Offset::kNone;
  Table table{};
};

enum class FormatId : std::uint8_t {
  // Our own (backend/quant/quantiser.h).
  kInt4,
  kInt6,
  kInt8,
  // GGUF's.
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ80,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Nl,
  kIq4Xs,
  // These hold IQ1 to IQ3 without loss, in more bits.
  kWideIq1,
  kWideIq2,
  kWideIq3Xxs,
  kWideIq3S,
  kMxfp4,
  kNvfp4,
  kFp8,
  // AWQ, GPTQ and compressed-tensors. Their symmetric groups of 32 with f16 scales are Q4_0 and Q8_0.
  kW4,
  kW4Zero,
  kW4Group32,
  kW4Group32Zero,
  kW8,
  kW8Zero,
  kW8Group32,
};

inline constexpr int kFormatCount = static_cast<int>(FormatId::kW8Group32) + 1;

UNSPOOL_HOST_DEVICE constexpr Field integer(int bits, int bias = 0) { return {Encoding::kInteger, bits, bias}; }
/// Stored with 2^(bits - 1) added.
UNSPOOL_HOST_DEVICE constexpr Field centred(int bits) { return integer(bits, 1 << (bits - 1)); }

UNSPOOL_HOST_DEVICE constexpr Format describe(FormatId id) {
  constexpr Field kHalf{Encoding::kF16, 16};
  constexpr Field kBrain{Encoding::kF32, 16};
  constexpr Field kAnyHalf{Encoding::kF32, 19};
  constexpr Field kFloat{Encoding::kF32, 32};
  constexpr Field kIndex{Encoding::kTable, 4};
  constexpr Field kFp4{Encoding::kE2M1, 4};
  constexpr Field kFp8{Encoding::kE4M3, 8};
  constexpr Offset kMinimum = Offset::kMinimum;
  constexpr Offset kZeroPoint = Offset::kZeroPoint;
  constexpr Offset kNone = Offset::kNone;
  constexpr Table kIq4{{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
  constexpr Table kIq1{{-9, -7, -1, 1, 7, 9}};
  constexpr Table kIq2{{-43, -25, -8, 8, 25, 43}};
  constexpr Table kIq3Xxs{{-62, -52, -44, -36, -28, -20, -12, -4, 4, 12, 20, 28, 36, 44, 52, 62}};
  constexpr Table kIq3S{{-15, -13, -11, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 11, 13, 15}};
  switch (id) {
    case FormatId::kInt4: return {"int4", centred(4), 32, {kBrain}};
    case FormatId::kInt6: return {"int6", centred(6), 32, {kBrain}};
    case FormatId::kInt8: return {"int8", centred(8), 64, {kBrain}};
    case FormatId::kQ40: return {"Q4_0", centred(4), 32, {kHalf}};
    case FormatId::kQ41: return {"Q4_1", integer(4), 32, {kHalf, kHalf}, {}, kMinimum};
    case FormatId::kQ50: return {"Q5_0", centred(5), 32, {kHalf}};
    case FormatId::kQ51: return {"Q5_1", integer(5), 32, {kHalf, kHalf}, {}, kMinimum};
    case FormatId::kQ80: return {"Q8_0", centred(8), 32, {kHalf}};
    case FormatId::kQ2K: return {"Q2_K", integer(2), 16, {integer(4), integer(4)}, {kHalf, kHalf}, kMinimum};
    case FormatId::kQ3K: return {"Q3_K", centred(3), 16, {centred(6)}, {kHalf}};
    case FormatId::kQ4K: return {"Q4_K", integer(4), 32, {integer(6), integer(6)}, {kHalf, kHalf}, kMinimum};
    case FormatId::kQ5K: return {"Q5_K", integer(5), 32, {integer(6), integer(6)}, {kHalf, kHalf}, kMinimum};
    case FormatId::kQ6K: return {"Q6_K", centred(6), 16, {centred(8)}, {kHalf}};
    case FormatId::kIq4Nl: return {"IQ4_NL", kIndex, 32, {kHalf}, {}, kNone, kIq4};
    case FormatId::kIq4Xs: return {"IQ4_XS", kIndex, 32, {centred(6)}, {kHalf}, kNone, kIq4};
    case FormatId::kWideIq1: return {"IQ1", kIndex, 16, {integer(4)}, {kFloat}, kNone, kIq1};
    case FormatId::kWideIq2: return {"IQ2", kIndex, 16, {integer(6)}, {kFloat}, kNone, kIq2};
    case FormatId::kWideIq3Xxs: return {"IQ3_XXS", kIndex, 32, {integer(6)}, {kFloat}, kNone, kIq3Xxs};
    case FormatId::kWideIq3S: return {"IQ3_S", kIndex, 32, {integer(6)}, {kHalf}, kNone, kIq3S};
    case FormatId::kMxfp4: return {"MXFP4", kFp4, 32, {{Encoding::kE8M0, 8}}};
    case FormatId::kNvfp4: return {"NVFP4", kFp4, 16, {kFp8}, {kFloat}};
    case FormatId::kFp8: return {"FP8", kFp8, 64, {}, {kFloat}};
    case FormatId::kW4: return {"W4", centred(4), 64, {}, {kFloat}};
    case FormatId::kW4Zero: return {"W4", integer(4), 64, {}, {kAnyHalf, integer(13)}, kZeroPoint};
    case FormatId::kW4Group32: return {"W4", centred(4), 32, {kBrain}};
    case FormatId::kW4Group32Zero: return {"W4", integer(4), 32, {kAnyHalf, integer(5)}, {}, kZeroPoint};
    case FormatId::kW8: return {"W8", centred(8), 64, {}, {kFloat}};
    case FormatId::kW8Zero: return {"W8", integer(8), 64, {}, {kAnyHalf, integer(13)}, kZeroPoint};
    case FormatId::kW8Group32: break;
  }
  return {"W8", centred(8), 32, {kBrain}};
}

/// The format of one weight.
struct WeightFormat {
  static constexpr int kWholeRow = 1 << 30;

  FormatId id;
  /// A power of two from 64 up. A row's last block, like its last group, may be short.
  int block_columns = kWholeRow;

  UNSPOOL_HOST_DEVICE constexpr Format description() const { return describe(id); }
  constexpr bool operator==(const WeightFormat& other) const {
    return id == other.id && block_columns == other.block_columns;
  }
};

template <FormatId kId>
using FormatConstant = std::integral_constant<FormatId, kId>;

/// Calls `function` with a FormatConstant, so that it is compiled for each format with the description as constants.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <int kFirst = 0, int kCount = kFormatCount, class Function>
UNSPOOL_HOST_DEVICE inline void with_format(FormatId id, const Function& function) {
  if constexpr (kCount == 1) {
    function(FormatConstant<static_cast<FormatId>(kFirst)>{});
  } else if (static_cast<int>(id) < kFirst + kCount / 2) {
    with_format<kFirst, kCount / 2>(id, function);
  } else {
    with_format<kFirst + kCount / 2, kCount - kCount / 2>(id, function);
  }
}

}  // namespace unspool::quant
