#pragma once

// A Program says what a model computes, as a list of operations on matrices, and nothing of how a device runs them.
//
// A model family writes one with ProgramBuilder (builder.h), which checks the shapes. The reference back end runs it
// as it is. The other back ends first call fuse() (plan.h), which groups the operations into stages by the rules in
// fusion_rules.h, and then plan_memory() (memory_plan.h), which places the stages' results in one workspace.

#include <optional>
#include <variant>
#include <vector>

#include "base/weight.h"

namespace unspool {

/// An index into a program's or a plan's `values`.
using ValueId = int;

/// What a value's rows stand for. kTokens is one row for each token of a step, in prefill or decode. kPicked keeps only
/// the tokens that need logits. kSource is one row for each token of the step's sources, which an encoder reads.
enum class Rows { kTokens, kPicked, kSource };

/// A matrix [rows, width]. Only the row count varies at run time.
struct ValueShape {
  Rows rows = Rows::kTokens;
  int width = 0;
};

enum class Activation { kRelu, kGelu, kGeluTanh, kSilu };

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  /// Multiplies each score before the softmax.
  float scale = 0;
};

/// How a self-attention treats the distance between a query and a key.
struct Locality {
  /// A query sees this many positions, its own included. 0 is all.
  int window = 0;
  /// [2 * reach + 1, heads], added to the scaled scores. Row reach + d serves a key d positions after its query, with d
  /// clamped to -reach and reach.
  std::optional<Weight> distance_bias;
};

/// Turns pair i of each head by the angle float(position) * frequencies[i], a product rounded to fp32 as transformers
/// rounds it. Values past the last pair stay as they are.
struct Rotation {
  std::vector<float> frequencies;
  /// Multiplies each cosine and sine.
  float magnitude = 1;

  bool operator==(const Rotation&) const = default;
};

namespace op {

/// Looks up one row of the table for each token, or each token of a source, and multiplies it by `scale`.
struct Embed {
  enum class Index { kToken, kPosition };
  Weight table;
  Index index = Index::kToken;
  float scale = 1;
};

/// A gain that is shorter than the input normalises each run of that length, which is a head.
struct Norm {
  enum class Kind { kRms, kLayer };
  ValueId input;
  Kind kind;
  Weight gain;
  std::optional<Weight> bias;
  float epsilon;
};

/// input * weight^T + bias, for a weight of [outputs, inputs].
struct Linear {
  ValueId input;
  Weight weight;
  std::optional<Weight> bias;
};

struct Activate {
  ValueId input;
  Activation function;
};

struct Add {
  ValueId left;
  ValueId right;
};

struct Multiply {
  ValueId left;
  ValueId right;
};

struct Rotary {
  /// Pair i is values (2i, 2i + 1) of a head, or values (i, i + pairs).
  enum class Pairing { kAdjacent, kHalves };
  ValueId input;
  int head_size;
  Pairing pairing;
  Rotation rotation;
};

/// The rows of its operands say what a query sees:
/// - All tokens: its sequence up to itself. Keys and values go to this operation's layer of the KV cache.
/// - All source: its whole source.
/// - Queries from tokens, keys and values from the source: its sequence's whole source. The KV cache holds them too.
struct Attention {
  ValueId query;
  ValueId key;
  ValueId value;
  AttentionShape shape;
  Locality locality;
};

/// One row for each of the step's picks.
struct PickRows {
  ValueId input;
};

}  // namespace op

using Operation = std::variant<op::Embed, op::Norm, op::Linear, op::Activate, op::Add, op::Multiply, op::Rotary,
                               op::Attention, op::PickRows>;

/// A model as straight-line code. Operation i makes value i, and the last value is the logits of the picked rows.
struct Program {
  std::vector<Operation> operations;
  std::vector<ValueShape> values;
  /// The most positions that the model can take, in a sequence and in a source.
  int max_context = 0;
  /// For a model whose positions have no natural limit: the context unless the user asks for another. Otherwise 0.
  int usual_context = 0;
  /// The format in which most of the weights are stored.
  DType stored_type = DType::kF32;
  /// Whether the family's activations stay in f16's range, so that f32 weights may be narrowed to it instead of bf16.
  bool fits_f16 = false;

  int vocabulary() const { return values.back().width; }
  /// An encoder's operations come first.
  bool has_encoder() const { return values.front().rows == Rows::kSource; }
  /// How many token ids a prompt may use: those of the first table, which is the encoder's if there is one.
  int prompt_vocabulary() const { return static_cast<int>(std::get<op::Embed>(operations.front()).table.rows()); }
};

}  // namespace unspool
