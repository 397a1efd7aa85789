#pragma once

// Products in which each row meets one weight of a stack: a mixture of experts, and a linear layer for each head.
//
// A token and one of its experts are a "pair", and its experts in the order of their rank are its "slots". A few tokens
// take the direct path, where each pair streams its expert by itself. More are sorted by expert, and cut into tiles for
// a grouped product. All paths sum along K in the whole order and round at the same points, so they give the same bits.

#include "backend/cuda/kernels/linear.h"

namespace unspool::cuda {

inline constexpr int kMaxExperts = 512;
inline constexpr int kMaxExpertGroups = 32;
inline constexpr int kMaxSlots = 32;

/// As Routing (program/program.h), with null for what is unset.
struct RouterParams {
  const float* logits;
  int experts;
  int chosen;
  int slots;
  bool sigmoids;
  bool renormalise;
  bool gated_shared;
  float scale;
  const float* expert_scales;
  const float* choice_bias;
  int groups;
  int chosen_groups;
};

/// Consecutive sorted rows that meet one weight. A tile without rows only fills the list.
struct GroupTile {
  int group;
  int first_row;
  int rows;
};

/// Where a pair went.
struct Pair {
  int expert;
  /// Among the rows of that expert, in any order.
  int rank;
  float weight;
};

struct GroupScratch {
  /// In the format of activations, with a row for each pair: `outer` as wide as the first product's input or the
  /// second's output, and `inner` as the first's output.
  void* outer;
  void* inner;
  Pair* pairs;
  /// Room for most_group_tiles().
  GroupTile* tiles;
  /// One for each weight and one more. They start as zeros, and are left so.
  int* counts;
};

inline constexpr int kFewestTileRows = 8;

/// Each weight may end in a tile that is not full.
constexpr int most_group_tiles(int groups, int pairs, int tile_rows = kFewestTileRows) {
  return pairs < groups + pairs / tile_rows ? pairs : groups + pairs / tile_rows;
}

/// What becomes of a grouped product's sums, after the bias. They are stored in the format of activations.
struct GroupOutput {
  void* values;
  /// As in LinearOutput::Kind::kGated and Gating.
  bool gated = false;
  Nonlinearity nonlinearity = Nonlinearity::kNone;
  float limit = 0;
};

struct ExpertsParams {
  /// In the format of activations.
  const void* input;
  /// Rows that only pad a CUDA graph's size meet no expert, and get no output.
  const RowInput* row_inputs;
  int rows;
  RouterParams router;
  PackedStack gate_up;
  PackedStack down;
  Nonlinearity nonlinearity;
  float limit;
  /// The sum of the experts times `scale`, plus the addend unless that is null.
  float* output;
  const float* addend;
  float scale;
  GroupScratch scratch;
  /// Where each expert's sorted rows start, and where the last one's end. It stays for whoever watches the load.
  int* offsets;
};

void mix_experts(const gpu::Queue& queue, Precision precision, const ExpertsParams& params);

/// The input and the output are in the format of activations, and each head's sizes are multiples of 8.
struct HeadLinearParams {
  const void* input;
  void* output;
  int rows;
  int inputs_each;
  int outputs_each;
  PackedStack weight;
  GroupScratch scratch;
};

void multiply_heads(const gpu::Queue& queue, Precision precision, const HeadLinearParams& params);

}  // namespace unspool::cuda
