// Chooses the tiles of a product on Hopper, by an estimate of each choice's time.

#include <algorithm>
#include <limits>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/wgmma/kernels.h"

namespace unspool::cuda::wgmma {
namespace {

/// In cycles.
double estimate(const gpu::DeviceLimits& limits, const LinearParams& p, const Tiling& tiling) {
  const PackedMatrix& weight = p.weight;
  const int row_tiles = divide_up(p.rows, tiling.rows);
  const int tiles = row_tiles * divide_up(weight.rows, tiling.columns) * tiling.slices;
  const double step_bytes = weight.is_quantised() ? weight.tiles.bytes / 16.0 : 128;
  const double loading = (tiling.columns * step_bytes + divide_up(p.rows, row_tiles) * 128.0) / 48;
  const double issuing = weight.is_quantised() ? 90 + 0.8 * tiling.columns : 90;
  const double step = std::max({tiling.rows * tiling.columns / 32.0 * (1 + 24.0 / tiling.columns), loading, issuing});
  const double tile = divide_up(weight.steps(), tiling.slices) * step + 500 + tiling.rows * tiling.columns / 12.0;
  const double working = divide_up(tiles, limits.multiprocessors) * tile;
  const double reading = static_cast<double>(weight.bytes(Format::kBF16)) / (13.3 * limits.multiprocessors);
  const double adding = tiling.slices > 1 ? 3500 + 2.8 * p.rows * weight.rows / limits.multiprocessors : 0;
  return std::max(working, reading) + 0.1 * working + adding + (tiling.is_tall() ? 3000 : 0);
}

}  // namespace

Tiling choose_tiling(const gpu::DeviceLimits& limits, const LinearParams& params) {
  const bool may_spread = params.sliced_rows == params.rows && params.weight.steps() >= 2 * kSlices &&
                          std::int64_t{params.rows} * params.weight.rows <= most_spread_outputs(limits);
  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Tiling& tiling) {
    if (const double time = estimate(limits, params, tiling); time < least) {
      least = time;
      best = tiling;
    }
  };
  for (const int slices : {1, kSlices}) {
    if (slices > 1 && !may_spread) break;
    for (const int rows : {16, 32, 64}) {
      for (const int columns : {64, 128}) consider({rows, columns, slices, limits.shared_bytes / 2 - 1024});
    }
    if (params.weight.is_quantised()) continue;
    for (const int columns : {128, 192}) consider({Tiling::kTallRows, columns, slices});
    if (params.sliced_rows == 0 || slices > 1) consider({Tiling::kTallRows, 256, slices});
  }
  return best;
}

void linear([[maybe_unused]] const gpu::Queue& queue, [[maybe_unused]] Format format,
            [[maybe_unused]] const LinearParams& params, [[maybe_unused]] const Tiling& tiling) {
#ifdef UNSPOOL_WGMMA
  const LinearParams first = tiling.slices > 1 ? mma::to_slice_sums(params) : params;
  if (params.weight.is_quantised()) {
    with_half_type(format, [&](auto type) { skinny_quantised_linear<decltype(type)>(queue, first, tiling); });
  } else {
    (tiling.is_tall() ? tall_linear : skinny_linear)(queue, format, first, tiling);
  }
  if (tiling.slices > 1) mma::add_slices(queue, format, params);
#endif
}

}  // namespace unspool::cuda::wgmma
