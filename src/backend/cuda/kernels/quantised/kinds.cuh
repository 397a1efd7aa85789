#pragma once

// From a weight's kind of code and its format, which a kernel learns as it runs, to code that has them as constants.

#include <type_traits>

#include "backend/cuda/kernels/quantised/tile_layout.h"

namespace unspool::cuda {

/// Formats whose codes are of one kind. Its constants hold for all those that `Members` has.
template <CodeKind kOwn, class Members>
struct FormatSet : Members {
  __host__ __device__ static constexpr int most(int TileLayout::*member) {
    int found = 0;
    for (int id = 0; id < quant::kFormatCount; ++id) {
      const TileLayout layout({static_cast<quant::FormatId>(id)});
      if (Members::has(layout.format) && layout.*member > found) found = layout.*member;
    }
    return found;
  }

  static constexpr CodeKind kKind = kOwn;
  static constexpr int kBits = most(&TileLayout::code_bits);
  static constexpr int kMostTileBytes = most(&TileLayout::bytes);
  /// 2 if any has groups of 16 columns, and otherwise 1.
  static constexpr int kGroupsInHalf = most(&TileLayout::groups_in_unit);
  static constexpr int kGroupsInTile = kGroupsInHalf * most(&TileLayout::units_in_row);
  static constexpr bool kHasOffsets = most(&TileLayout::offsets) > 0;
  /// What a symmetric format's stored codes have added.
  static constexpr int kCentre = kOwn == CodeKind::kTable  ? TileLayout::kTableBias
                                 : kOwn == CodeKind::kE4M3 ? 0
                                                           : 1 << (kBits - 1);
};

template <CodeKind kOwn, bool kTensorCores>
struct AllOfKind {
  __host__ __device__ static constexpr bool has(quant::FormatId id) {
    const CodeKind kind = kind_of(quant::describe(id));
    return (kTensorCores ? kind : float_kind(kind)) == kOwn;
  }
};

template <quant::FormatId kId>
struct Only {
  __host__ __device__ static constexpr bool has(quant::FormatId id) { return id == kId; }
};

/// The formats of one kind, on tensor cores or in fp32.
template <CodeKind kOwn, bool kTensorCores>
using Kind = FormatSet<kOwn, AllOfKind<kOwn, kTensorCores>>;

/// For the loops of decode, where each instruction counts.
template <quant::FormatId kId, bool kTensorCores>
using OneFormat =
    FormatSet<kTensorCores ? kind_of(quant::describe(kId)) : float_kind(kind_of(quant::describe(kId))), Only<kId>>;

inline constexpr int kMostTileBytes = Kind<CodeKind::kInt8, false>::kMostTileBytes;

/// Calls `function` with the weight's Kind, which a binary search finds.
template <bool kTensorCores, int kFirst = 0,
          int kCount = static_cast<int>(kTensorCores ? CodeKind::kZeroInt8 : CodeKind::kE4M3) + 1, class Function>
__device__ __forceinline__ void with_kind(CodeKind kind, const Function& function) {
  if constexpr (kCount == 1) {
    function(Kind<static_cast<CodeKind>(kFirst), kTensorCores>{});
  } else if (static_cast<int>(kTensorCores ? kind : float_kind(kind)) < kFirst + kCount / 2) {
    with_kind<kTensorCores, kFirst, kCount / 2>(kind, function);
  } else {
    with_kind<kTensorCores, kFirst + kCount / 2, kCount - kCount / 2>(kind, function);
  }
}

/// How many of a kind's formats come before the id `end`.
template <class Kind>
__host__ __device__ constexpr int formats_before(int end) {
  int count = 0;
  for (int id = 0; id < end; ++id) count += Kind::has(static_cast<quant::FormatId>(id)) ? 1 : 0;
  return count;
}

template <class Kind>
__host__ __device__ constexpr quant::FormatId nth_format(int index) {
  int id = 0;
  for (; !Kind::has(static_cast<quant::FormatId>(id)) || index-- > 0;) ++id;
  return static_cast<quant::FormatId>(id);
}

/// Calls `function` with the quant::FormatConstant of a format of this kind.
template <class Kind, int kFirst = 0, int kCount = formats_before<Kind>(quant::kFormatCount), class Function>
__device__ __forceinline__ void with_format_of(quant::FormatId id, const Function& function) {
  constexpr quant::FormatId kMiddle = nth_format<Kind>(kFirst + kCount / 2);
  if constexpr (kCount == 1) {
    function(quant::FormatConstant<kMiddle>{});
  } else if (id < kMiddle) {
    with_format_of<Kind, kFirst, kCount / 2>(id, function);
  } else {
    with_format_of<Kind, kFirst + kCount / 2, kCount - kCount / 2>(id, function);
  }
}

}  // namespace unspool::cuda
