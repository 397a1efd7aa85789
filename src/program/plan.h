#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "program/program.h"

namespace unspool {
namespace fused {

/// A token's row times `scale`, plus its position's row where there is a table for that.
struct Embed {
  Weight tokens;
  std::optional<Weight> positions;
  float scale = 1;
};

using Norm = op::Norm;
using PickRows = op::PickRows;

/// y = input * weight^T + bias, and then either an activation or an addend, or neither.
struct Linear {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
  std::optional<Activation> activation;
  /// The weight has two rows for each output: output i is activation(y[2i]) * y[2i + 1].
  bool gated = false;
  std::optional<ValueId> addend;
};

/// An RMS norm of each query head and each key head, before the rotation. The gains are reordered as the rows are.
struct HeadNorms {
  Weight query_gain;
  Weight key_gain;
  float epsilon;
};

/// Projection, rotation and attention. The weight's rows are all query heads, then key heads, then value heads. Rows of
/// a query or key head are reordered so that rotary pairs are always adjacent, which leaves every score as it was.
struct SelfAttention {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
  AttentionShape shape;
  /// Has no frequencies in a model without rotary embedding.
  Rotation rotation;
  Locality locality;
  std::optional<HeadNorms> head_norms;
  /// Which layer of the KV cache holds the keys and values. An encoder keeps nothing once a stage is done, so all of
  /// its stages borrow layer 0 of the source's pages, which are unused until the CacheSource stages write them.
  int layer = 0;
};

/// Projects an encoder's output to all key heads and then all value heads, and writes them to a layer of the source's
/// pages in the KV cache. Its own value has no width.
struct CacheSource {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
  AttentionShape shape;
  int layer = 0;
};

/// Projects queries, and attends over what the CacheSource of the same layer wrote. The heads are those of the
/// decoder's SelfAttention, so one kind of KV cache page serves both.
struct CrossAttention {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
  AttentionShape shape;
  int layer = 0;
};

using Stage = std::variant<Embed, Norm, Linear, SelfAttention, PickRows, CacheSource, CrossAttention>;

/// The values that a stage reads.
std::vector<ValueId> inputs_of(const Stage& stage);

}  // namespace fused

/// A program after fusion, as the tuned back ends run it. Stage i makes value i, and the last value is the logits.
/// All stages with the source's rows come first, and no later stage reads their values.
struct Plan {
  std::vector<fused::Stage> stages;
  std::vector<ValueShape> values;
};

/// Throws Error, naming the operation, where no rule covers a part of the program.
Plan fuse(const Program& program);

}  // namespace unspool
