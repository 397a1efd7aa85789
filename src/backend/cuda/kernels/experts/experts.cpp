// Chooses the path and the kernels for a mixture of experts, or for the products of heads.

#include "backend/cuda/kernels/experts/kernels.h"

namespace unspool::cuda {
namespace {

/// Beyond this, tokens share so many experts that sorting them pays.
constexpr int kMostDirectRows = 4;

/// For pairs that go through two products. Tall tiles differ by format, so both must be of one sort to have them.
int tile_rows_for(const gpu::Queue& queue, Precision precision, const PackedStack& first, const PackedStack& second,
                  int pairs) {
  const int rows_each = pairs / first.count();
  const bool is_quantised = first.all.is_quantised();
  if (!precision.tensor_cores || rows_each <= kFewestTileRows) return kFewestTileRows;
  if (queue.limits.code_capability < 80 || is_quantised != second.all.is_quantised()) return mma::kShortTileRows;
  if (is_quantised) return rows_each >= 48 ? mma::kTallQuantisedTileRows : mma::kShortTileRows;
  return rows_each >= (queue.limits.wgmma ? 32 : 96) ? mma::kTallTileRows : mma::kShortTileRows;
}

void grouped_linear(const gpu::Queue& queue, Precision precision, const GroupedParams& params, int tile_rows) {
  if (!precision.tensor_cores) return simt::grouped_linear(queue, precision.stored, params);
  if (tile_rows == kFewestTileRows) return mma::streamed_grouped_linear(queue, precision.stored, params);
  if (params.weight.all.is_quantised())
    return mma::quantised_grouped_linear(queue, precision.stored, params, tile_rows);
#ifdef UNSPOOL_WGMMA
  if (queue.limits.wgmma && tile_rows == mma::kTallTileRows)
    return wgmma::grouped_linear(queue, precision.stored, params);
#endif
  mma::tiled_grouped_linear(queue, precision.stored, params, tile_rows);
}

}  // namespace

void mix_experts(const gpu::Queue& queue, Precision precision, const ExpertsParams& params) {
  const GroupScratch& scratch = params.scratch;
  const GroupOutput inner{scratch.inner, true, params.nonlinearity, params.limit};
  if (precision.tensor_cores && params.rows <= kMostDirectRows && params.router.slots <= mma::kMaxDirectSlots) {
    mma::direct_linear(queue, precision.stored,
                       {params.input, params.gate_up.all.columns, 0, params.rows, params.router, params.row_inputs,
                        params.gate_up, inner});
    return mma::direct_down(queue, precision.stored, params);
  }
  const int pairs = params.rows * params.router.slots;
  const int tile_rows = tile_rows_for(queue, precision, params.gate_up, params.down, pairs);
  const int tiles = most_group_tiles(params.gate_up.count(), pairs, tile_rows);
  route(queue, params, tile_rows);
  gather_pairs(queue, precision.activations(), params);
  grouped_linear(queue, precision, {scratch.outer, pairs, params.gate_up, inner, scratch.tiles, tiles}, tile_rows);
  grouped_linear(queue, precision, {scratch.inner, pairs, params.down, {scratch.outer}, scratch.tiles, tiles},
                 tile_rows);
  combine_pairs(queue, precision.activations(), params);
}

void multiply_heads(const gpu::Queue& queue, Precision precision, const HeadLinearParams& params) {
  const int heads = params.weight.count();
  // Heads without padding already lie as the direct path wants them.
  if (precision.tensor_cores && params.rows <= kMostDirectRows && params.inputs_each % kPadding == 0 &&
      params.outputs_each % kPadding == 0) {
    return mma::direct_linear(queue, precision.stored,
                              {params.input,
                               heads * params.inputs_each,
                               params.inputs_each,
                               params.rows,
                               {.slots = heads},
                               nullptr,
                               params.weight,
                               {params.output}});
  }
  const GroupScratch& scratch = params.scratch;
  const int pairs = params.rows * heads;
  const int tile_rows = tile_rows_for(queue, precision, params.weight, params.weight, pairs);
  const int tiles = heads * divide_up(params.rows, tile_rows);
  split_heads(queue, precision.activations(), params, tile_rows);
  grouped_linear(queue, precision, {scratch.outer, pairs, params.weight, {scratch.inner}, scratch.tiles, tiles},
                 tile_rows);
  join_heads(queue, precision.activations(), params);
}

}  // namespace unspool::cuda
