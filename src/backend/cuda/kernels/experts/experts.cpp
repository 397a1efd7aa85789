// Chooses the path and the kernels for a mixture of experts, or for the products of heads.

#include "backend/cuda/kernels/experts/fetch.h"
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

GroupOutput inner_of(const ExpertsParams& params) {
  return {params.scratch.inner, true, params.nonlinearity, params.limit};
}

void mix_sorted(const gpu::Queue& queue, Precision precision, const ExpertsParams& params,
                const std::function<void()>& fetch) {
  const GroupScratch& scratch = params.scratch;
  const int pairs = params.rows * params.router.slots;
  const int tile_rows = tile_rows_for(queue, precision, params.gate_up, params.down, pairs);
  const int tiles = most_group_tiles(params.gate_up.count(), pairs, tile_rows);
  // A product that starts early would load its weights while they are being fetched.
  const gpu::Queue for_products{queue.stream, queue.limits, queue.overlap && !fetch};
  const auto multiply = [&](const void* input, const PackedStack& weight, const GroupOutput& output) {
    if (fetch) fetch();
    grouped_linear(for_products, precision, {input, pairs, weight, output, scratch.tiles, tiles}, tile_rows);
  };
  route(queue, params, tile_rows);
  gather_pairs(queue, precision.activations(), params);
  multiply(scratch.outer, params.gate_up, inner_of(params));
  multiply(scratch.inner, params.down, {scratch.outer});
  combine_pairs(queue, precision.activations(), params);
}

}  // namespace

void mix_experts(const gpu::Queue& queue, Precision precision, const ExpertsParams& params) {
  if (precision.tensor_cores && params.rows <= kMostDirectRows && params.router.slots <= mma::kMaxDirectSlots) {
    mma::direct_linear(queue, precision.stored,
                       {params.input, params.gate_up.all.columns, 0, params.rows, params.router, params.row_inputs,
                        params.gate_up, inner_of(params)});
    return mma::direct_down(queue, precision.stored, params);
  }
  mix_sorted(queue, precision, params, nullptr);
}

void mix_fetched_experts(const gpu::Queue& queue, Precision precision, const ExpertsParams& params,
                         const std::function<void()>& fetch) {
  mix_sorted(queue, precision, params, fetch);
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
