#pragma once

// The kernels that experts.cpp chooses from.

#include "backend/cuda/kernels/experts/experts.h"

namespace unspool::cuda {

/// A grouped product over sorted rows.
struct GroupedParams {
  const void* input;
  int rows;
  PackedStack weight;
  GroupOutput output;
  const GroupTile* tiles;
  int tile_count;
};

/// The first product of the direct path. Its output has a row for each pair.
struct DirectParams {
  const void* input;
  /// In values, from one token's input to the next's, and from one slot's to the next's.
  int row_stride;
  int slot_stride;
  int rows;
  /// Without logits, slot i meets weight i, and `row_inputs` is not read.
  RouterParams router;
  const RowInput* row_inputs;
  PackedStack weight;
  GroupOutput output;
};

/// Chooses each token's experts, and lists the tiles of up to `tile_rows` rows.
void route(const gpu::Queue& queue, const ExpertsParams& params, int tile_rows);
/// Copies each token to its sorted rows in `outer`, and later adds up what has replaced them.
void gather_pairs(const gpu::Queue& queue, Format activations, const ExpertsParams& params);
void combine_pairs(const gpu::Queue& queue, Format activations, const ExpertsParams& params);
/// Copies each head to a row of `outer` and lists the tiles, and later joins the rows of `inner`.
void split_heads(const gpu::Queue& queue, Format activations, const HeadLinearParams& params, int tile_rows);
void join_heads(const gpu::Queue& queue, Format activations, const HeadLinearParams& params);

namespace simt {
/// For tiles of kFewestTileRows.
void grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params);
}  // namespace simt

namespace mma {
inline constexpr int kMaxDirectSlots = 16;
inline constexpr int kShortTileRows = 32;
/// Both need capability 8.0.
inline constexpr int kTallTileRows = 128;
inline constexpr int kTallQuantisedTileRows = 64;

void direct_linear(const gpu::Queue& queue, Format format, const DirectParams& params);
/// The second product and the weighted sum. It must follow direct_linear() at once.
void direct_down(const gpu::Queue& queue, Format format, const ExpertsParams& params);
/// For tiles of kFewestTileRows.
void streamed_grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params);
void tiled_grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params, int tile_rows);
void quantised_grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params, int tile_rows);
}  // namespace mma

namespace wgmma {
/// For tiles of mma::kTallTileRows, and a 16-bit weight.
void grouped_linear(const gpu::Queue& queue, Format format, const GroupedParams& params);
}  // namespace wgmma

}  // namespace unspool::cuda
