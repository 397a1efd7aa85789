#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "program/program.h"

namespace unspool {
namespace fused {

/// A token's row, plus its position's row where there is a table for that.
struct Embed {
  Weight tokens;
  std::optional<Weight> positions;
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

/// Projection, rotation and attention. The weight's rows are all query heads, then key heads, then value heads. Rows of
/// a query or key head are reordered so that rotary pairs are always adjacent, which leaves every score as it was.
struct SelfAttention {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
  AttentionShape shape;
  /// Has no frequencies in a model without rotary embedding.
  Rotation rotation;
};

using Stage = std::variant<Embed, Norm, Linear, SelfAttention, PickRows>;

/// The values that a stage reads.
std::vector<ValueId> inputs_of(const Stage& stage);

}  // namespace fused

/// A program after fusion, as the tuned back ends run it. Stage i makes value i, and the last value is the logits.
struct Plan {
  std::vector<fused::Stage> stages;
  std::vector<ValueShape> values;
};

/// Throws Error, naming the operation, where no rule covers a part of the program.
Plan fuse(const Program& program);

}  // namespace unspool
