// Chooses the tiles of a product on Hopper, by an estimate of each choice's time.

#include <algorithm>
#include <limits>

#include "backend/cuda/kernels/mma/kernels.h"
#include "backend/cuda/kernels/wgmma/kernels.h"

namespace unspool::cuda::wgmma {
namespace {

bool dequantises(const PackedMatrix& weight) { return weight.is_quantised() && !has_fp8_product(weight); }

int count_tiles(const LinearParams& p, const Tiling& tiling) {
  return divide_up(p.rows, tiling.rows) * divide_up(p.weight.rows, tiling.columns) * tiling.slices;
}

/// In cycles. The constants were fitted on an H200 to the layers of a 1.5B and a 7B model, at 1 to 512 rows and in four
/// formats. There the choice is on average 1% of a layer's time behind the best.
double estimate(const gpu::DeviceLimits& limits, const LinearParams& p, const Tiling& tiling) {
  const PackedMatrix& weight = p.weight;
  const int row_tiles = divide_up(p.rows, tiling.rows);
  const int tiles = count_tiles(p, tiling);
  const int steps = divide_up(weight.steps(), tiling.slices * (has_fp8_product(weight) ? 2 : 1));

  // A step holds a multiprocessor's tensor cores, its path to the L2 cache, or its dequantising.
  const double column_bytes = dequantises(weight) ? weight.tiles.bytes / 16.0 : 128;
  const double step = std::max({tiling.rows * (tiling.columns + 32) / 32.0,
                                (tiling.columns * column_bytes + divide_up(p.rows, row_tiles) * 128.0) / 56,
                                dequantises(weight) ? 2.4 * tiling.columns : 0});
  const double step_latency = step / 2 + (dequantises(weight) ? 160 : 130);
  const double epilogue = 1000 + tiling.rows * tiling.columns / 6.0;
  const double working =
      std::max(divide_up(tiles, limits.multiprocessors) * (steps * step + epilogue / tiling.sharing),
               divide_up(tiles, limits.multiprocessors * tiling.sharing) * (steps * step_latency + epilogue));

  const double reading = static_cast<double>(weight.bytes(Format::kBF16)) / (13.3 * limits.multiprocessors);
  const double reading_again = row_tiles > 1 && tiling.rows < 64 ? 0.2 * reading : 0;
  const double adding = tiling.slices > 1 ? 4300 + 2.9 * p.rows * weight.rows / limits.multiprocessors : 0;
  return std::max(working, reading) + 0.23 * working + reading_again + adding + (tiling.is_tall() ? 2300 : 0);
}

/// Blocks fill every multiprocessor's shared memory. Otherwise, where kernels overlap, some would get two and some
/// none.
Tiling shared_by(int blocks, const gpu::DeviceLimits& limits, Tiling tiling) {
  tiling.sharing = blocks;
  // The card keeps 1 KB for each block.
  tiling.shared_bytes = (limits.shared_bytes + 1024) / blocks - 1024;
  return tiling;
}

Tiling skinny_tiling(const gpu::DeviceLimits& limits, const LinearParams& p, Tiling tiling) {
  const bool has_many_registers = tiling.rows == 64 || (tiling.rows == 32 && dequantises(p.weight));
  const int most = (has_many_registers ? 2 : 3) - (tiling.columns == 128 ? 1 : 0);
  return shared_by(std::min(most, divide_up(count_tiles(p, tiling), limits.multiprocessors)), limits, tiling);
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
      for (const int columns : {64, 128}) consider(skinny_tiling(limits, params, {rows, columns, slices}));
    }
    if (dequantises(params.weight)) continue;
    consider({Tiling::kTallRows, 128, slices});
    if (params.weight.is_quantised() && params.weight.blocks() > 1) continue;
    consider({Tiling::kTallRows, 192, slices});
    if (params.sliced_rows == 0 || slices > 1) consider({Tiling::kTallRows, 256, slices});
  }
  // Between other kernels, one deep ring that lasts for many tiles makes a step up to 4% faster than several short
  // ones.
  const bool is_long = !best.is_tall() && count_tiles(params, best) >= 4 * limits.multiprocessors;
  return is_long && has_fp8_product(params.weight) ? shared_by(1, limits, best) : best;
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
