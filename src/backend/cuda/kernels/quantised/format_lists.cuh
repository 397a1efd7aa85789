#pragma once

// Which formats a kernel is compiled for. In decode a layer's kernels run so briefly that they must stay in the GPU's
// instruction caches together, and a kernel with a loop for every format costs an H100 about 10 us a layer. So the
// common formats have small kernels of their own, and one more takes all the rest.

#include <algorithm>

#include "backend/cuda/kernels/quantised/kinds.cuh"
#include "backend/cuda/kernels/types.h"

namespace unspool::cuda {

/// Formats that each have a loop with their layout as constants.
template <quant::FormatId... kIds>
struct FormatList {
  static constexpr int kLoops = sizeof...(kIds);
  /// The most parts that a weight may have.
  static constexpr int kParts = kLoops;
  static constexpr int kMostTileBytes = std::max({OneFormat<kIds, true>::kMostTileBytes...});

  __host__ __device__ static constexpr bool has(quant::FormatId id) { return ((id == kIds) || ...); }

  /// Calls function(FormatSet, layout).
  template <bool kTensorCores = true, class Function>
  __device__ __forceinline__ static void with_loop(const TileLayout& layout, const Function& function) {
    with_format_of<FormatList>(layout.format, [&](auto format) {
      constexpr TileLayout kLayout({decltype(format)::value});
      function(OneFormat<kLayout.format, kTensorCores>{}, kLayout);
    });
  }
};

/// All formats in any mixture, with a loop for each kind of code.
struct EveryFormat {
  static constexpr int kLoops = static_cast<int>(CodeKind::kZeroInt8) + 1;
  static constexpr int kParts = kMostParts;
  static constexpr int kMostTileBytes = cuda::kMostTileBytes;

  static constexpr bool has(quant::FormatId /*id*/) { return true; }

  template <bool kTensorCores = true, class Function>
  __device__ __forceinline__ static void with_loop(const TileLayout& layout, const Function& function) {
    with_kind<kTensorCores>(layout.kind, [&](auto kind) { function(kind, layout); });
  }
};

/// Calls `function` with the first of these that takes the weight.
template <class... Lists, class Function>
void with_first_list(const PackedParts& weight, Function function) {
  const auto tries = [&](auto list) {
    const auto is_listed = [](const PackedMatrix& part) { return decltype(list)::has(part.tiles.format); };
    if (weight.count > list.kParts || !std::all_of(weight.begin(), weight.end(), is_listed)) return false;
    function(list);
    return true;
  };
  (tries(Lists{}) || ...);
}

/// The same for the common formats, and then for some lists of several.
template <class... Mixtures, class Function>
void with_common_formats(const PackedParts& weight, Function function) {
  using Id = quant::FormatId;
  with_first_list<FormatList<Id::kInt4>, FormatList<Id::kInt6>, FormatList<Id::kInt8>, FormatList<Id::kQ40>,
                  FormatList<Id::kQ80>, FormatList<Id::kQ4K>, FormatList<Id::kQ5K>, FormatList<Id::kQ6K>,
                  FormatList<Id::kIq4Xs>, FormatList<Id::kMxfp4>, FormatList<Id::kFp8>, FormatList<Id::kW4>,
                  FormatList<Id::kW4Zero>, Mixtures..., EveryFormat>(weight, function);
}

}  // namespace unspool::cuda
