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
  const bool is_fp8 = has_fp8_product(weight);
  const bool dequantises = weight.is_quantised() && !is_fp8;
  const int row_tiles = divide_up(p.rows, tiling.rows);
  const int tiles = row_tiles * divide_up(weight.rows, tiling.columns) * tiling.slices;
  const double step_bytes = dequantises ? weight.tiles.bytes / 16.0 : 128;
  const double loading = (tiling.columns * step_bytes + divide_up(p.rows, row_tiles) * 128.0) / 48;
  const double issuing = dequantises ? 2.0 * tiling.columns : 0;
  const double step = std::max({tiling.rows * tiling.columns / 32.0 * (1 + 24.0 / tiling.columns), loading, issuing});
  const int steps = divide_up(weight.steps(), tiling.slices * (is_fp8 ? 2 : 1));
  const double fixed = 500 + tiling.rows * tiling.columns / 12.0;
  const double working =
      std::max(divide_up(tiles, limits.multiprocessors) * (steps * step + fixed / tiling.sharing),
               divide_up(tiles, limits.multiprocessors * tiling.sharing) * (steps * (step / 2 + 130) + fixed));
  const double reading = static_cast<double>(weight.bytes(Format::kBF16)) / (13.3 * limits.multiprocessors);
  const double adding = tiling.slices > 1 ? 3000 + 2.8 * p.rows * weight.rows / limits.multiprocessors : 0;
  return std::max(working, reading) + 0.3 * working + adding + (tiling.is_tall() ? 3000 : 0);
}

}  // namespace

Tiling choose_tiling(const gpu::DeviceLimits& limits, const LinearParams& params) {
  const bool may_spread = params.sliced_rows == params.rows && params.weight.steps() >= 2 * kSlices &&
                          std::int64_t{params.rows} * params.weight.rows <= most_spread_outputs(limits);
  const bool dequantises = params.weight.is_quantised() && !has_fp8_product(params.weight);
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
      const int sharing = rows == 64 || (rows == 32 && dequantises) ? 2 : 3;
      consider({rows, 64, slices, (limits.shared_bytes + 1024) / sharing - 1024, sharing});
      consider({rows, 128, slices, (limits.shared_bytes + 1024) / (sharing - 1) - 1024, sharing - 1});
    }
    if (dequantises) continue;
    consider({Tiling::kTallRows, 128, slices});
    if (params.weight.is_quantised() && params.weight.blocks() > 1) continue;
    consider({Tiling::kTallRows, 192, slices});
    if (params.sliced_rows == 0 || slices > 1) consider({Tiling::kTallRows, 256, slices});
  }
  return best;
}

void linear([[maybe_unused]] const gpu::Queue& queue, [[maybe_unused]] Format format,
            [[maybe_unused]] const LinearParams& params, [[maybe_unused]] const Tiling& tiling) {
#ifdef UNSPOOL_WGMMA
  const LinearParams first = tiling.slices > 1 ? mma::to_slice_sums(params) : params;
  if (has_fp8_product(params.weight)) {
    (tiling.is_tall() ? tall_fp8_linear : skinny_fp8_linear)(queue, format, params, tiling);
  } else if (params.weight.is_quantised()) {
    with_half_type(format, [&](auto type) { skinny_quantised_linear<decltype(type)>(queue, first, tiling); });
  } else {
    (tiling.is_tall() ? tall_linear : skinny_linear)(queue, format, first, tiling);
  }
  if (tiling.slices > 1) mma::add_slices(queue, format, params);
#endif
}

}  // namespace unspool::cuda::wgmma
