#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "program/program.h"

namespace unspool {
namespace fused {

/// The weight of a SelfAttention, or of the Linear before a DeltaNet, may have up to three parts (Weight::parts), all
/// but the last of a multiple of these rows. Every other weight is one part, and those of one list share their format.
inline constexpr int kPartRows = 64;

/// A row of a table times `scale`, plus the position's row where there is a second table for that.
struct Embed {
  Weight tokens;
  std::optional<Weight> positions;
  float scale = 1;
  /// What picks the row of `tokens`.
  op::Embed::Index index = op::Embed::Index::kToken;
};

/// Hands a value to the host, as the columns of Step::outputs from `first_column` on. Its own value has no width.
struct Export {
  ValueId input;
  int first_column = 0;
};

using Input = op::Input;
using PickRows = op::PickRows;
using Pool = op::Pool;
using HeadLinear = op::HeadLinear;

/// (norm(input) + addend) * scale, for a norm of whole rows.
struct Norm : op::Norm {
  std::optional<ValueId> addend;
  float scale = 1;

  /// Whether a back end may make it inside the stages that read it.
  bool is_foldable() const { return !addend && scale == 1; }
};

/// norm(input + residual), for a norm of whole rows. It serves encoders that are pooled, where a GPU may keep the
/// residual in the format of activations.
struct ResidualNorm : op::Norm {
  static constexpr int kWidest = 1024;

  ValueId residual = 0;
};

/// y = input * weight^T + bias, and then either an activation, or y * scale + addend.
struct Linear {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
  /// Never a sigmoid or a tanh, which Elementwise applies.
  std::optional<Activation> activation;
  /// The weight has two rows for each output: output i is activation(y[2i]) * y[2i + 1].
  bool gated = false;
  std::optional<ValueId> addend;
  float scale = 1;
};

/// activation(the input's columns from `first_column` on) * multiplier * scale + addend, in that order. It is the plain
/// stage of every operation that works value by value.
struct Elementwise {
  ValueId input;
  int first_column = 0;
  std::optional<Activation> activation;
  std::optional<ValueId> multiplier;
  float scale = 1;
  std::optional<ValueId> addend;
  /// As in op::Slice. A stage that has either does nothing else.
  std::optional<Weight> columns;
  std::optional<Weight> factors;
};

/// The plain stage that normalises each head, or rotates it, or both in that order. Their own inputs are not used.
struct Heads {
  ValueId input;
  int head_size = 0;
  std::optional<op::Norm> norm;
  std::optional<op::Rotary> rotary;
};

/// The weighted sum of a token's experts, best first and the shared one last, times `scale` and plus the addend.
struct Experts {
  ValueId input;
  ValueId logits;
  Routing routing;
  Gating gating;
  /// For each expert. Row 2i of `gate_up` is a gate, and row 2i + 1 its partner.
  std::vector<Projection> gate_up;
  std::vector<Projection> down;
  std::optional<ValueId> addend;
  float scale = 1;
  /// As in op::Experts. Such a stage has no addend or scale.
  bool in_host = false;
};

struct DeltaNet : op::DeltaNet {
  /// Counts the plan's delta nets, each of which has its own part of a sequence's state.
  int layer = 0;
};

/// An RMS norm of each query head and each key head, before the rotation. The gains are reordered as the rows are.
struct HeadNorms {
  Weight query_gain;
  Weight key_gain;
  float epsilon;
  /// Where value heads have a norm too.
  std::optional<Weight> value_gain;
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

/// With Attend, the plain form of any attention. It writes keys and values to a layer of the KV cache: in the sources'
/// pages if those are its rows, and otherwise in the sequences'. Its own value has no width.
struct CacheHeads {
  ValueId key;
  ValueId value;
  AttentionShape shape;
  int layer = 0;
};

/// Attends with the input's queries over a layer that an earlier stage wrote.
struct Attend {
  ValueId input;
  AttentionShape shape;
  Locality locality;
  /// Whether a sequence's queries read its source.
  bool is_cross = false;
  int layer = 0;
};

/// Writes the latents and rotated keys to its layer, and attends over them.
struct LatentAttention : op::LatentAttention {
  int layer = 0;
};

using Stage =
    std::variant<Embed, Norm, Linear, SelfAttention, PickRows, CacheSource, CrossAttention, Elementwise, Heads,
                 HeadLinear, Experts, DeltaNet, CacheHeads, Attend, LatentAttention, Pool, ResidualNorm, Input, Export>;

/// The values that a stage reads.
std::vector<ValueId> inputs_of(const Stage& stage);

}  // namespace fused

/// What one layer of the KV cache holds for each token of a sequence.
struct CacheLayer {
  int kv_heads = 0;
  int head_size = 0;
  /// As in Locality.
  int window = 0;
  /// Above 0 for a latent: there is one head and only its key, whose first `latent_size` values are also its value.
  int latent_size = 0;

  bool operator==(const CacheLayer&) const = default;
};

/// A program after fusion, as the tuned back ends run it. Stage i makes value i, and the last value is the output,
/// unless the program only exports.
/// All stages with the source's rows come first, and no later stage but a Pool reads their values.
struct Plan {
  std::vector<fused::Stage> stages;
  std::vector<ValueShape> values;
  /// What the stages' `layer` counts, except a delta net's. In a pooled program, layers of one shape are one.
  std::vector<CacheLayer> cache_layers;
};

Plan fuse(const Program& program);

}  // namespace unspool
