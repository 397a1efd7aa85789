#pragma once

// A Program says what a model computes, as a list of operations on matrices, and nothing of how a device runs them.
//
// A model family writes one with ProgramBuilder (builder.h), which checks the shapes. The reference back end runs it
// as it is. The other back ends first call fuse() (plan.h), which groups the operations into stages by the rules in
// fusion_rules.h, and then plan_memory() (memory_plan.h), which places the stages' results in one workspace. What no
// rule covers gets a plain stage, so any program runs everywhere.

#include <cstdint>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/weight.h"

namespace unspool {

/// An index into a program's or a plan's `values`.
using ValueId = int;

/// What a value's rows stand for. kTokens is one row for each token of a step, in prefill or decode. kPicked keeps only
/// the tokens that need logits, or after pooling has one row for each text. kSource is one row for each token of the
/// step's sources, which an encoder reads.
enum class Rows { kTokens, kPicked, kSource };

/// A matrix [rows, width]. Only the row count varies at run time.
struct ValueShape {
  Rows rows = Rows::kTokens;
  int width = 0;
};

enum class Activation { kRelu, kGelu, kGeluTanh, kSilu, kSigmoid, kTanh };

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
  /// One for each head: a score that joins the softmax unscaled, and has no value.
  std::optional<Weight> sinks;
};

/// Turns pair i of each head by the angle float(position) * frequencies[i], a product rounded to fp32 as transformers
/// rounds it. Values past the last pair stay as they are.
struct Rotation {
  std::vector<float> frequencies;
  /// Multiplies each cosine and sine.
  float magnitude = 1;
  /// Unless empty, these serve instead at every position of a sequence that is longer than Program::short_context.
  std::vector<float> long_frequencies;

  const std::vector<float>& frequencies_for(bool is_long) const {
    return is_long && !long_frequencies.empty() ? long_frequencies : frequencies;
  }
  bool operator==(const Rotation&) const = default;
};

/// A weight of [outputs, inputs], and a bias of [outputs].
struct Projection {
  Weight weight;
  std::optional<Weight> bias;

  Projection slice_outputs(std::int64_t first, std::int64_t count) const;
  /// Output i of the result is output order[i].
  Projection gather_outputs(std::span<const std::int64_t> order) const;
};

/// How a token's router logits choose its experts, and weigh them.
struct Routing {
  enum class Scores { kSoftmax, kSigmoid };
  /// A shared expert serves every token, with a weight of 1, or of the sigmoid of one more logit.
  enum class Shared { kNone, kPlain, kGated };

  int experts = 0;
  /// The experts with the highest scores are chosen. Ties go to the lower index.
  int chosen = 0;
  Scores scores = Scores::kSoftmax;
  /// Divides the chosen scores by their sum plus 1e-20. The weights are the scores, times the two scales.
  bool renormalise = true;
  float scale = 1;
  /// One for each expert.
  std::optional<Weight> expert_scales;
  /// Only with sigmoids. One for each expert, added to its score for choosing but not for weighing.
  std::optional<Weight> choice_bias;
  /// Only with sigmoids. The experts form equal groups, and only those groups whose best two sum highest are eligible.
  int groups = 1;
  int chosen_groups = 1;
  Shared shared = Shared::kNone;

  /// How many experts a token meets, with the shared one.
  int slots() const { return chosen + (shared == Shared::kNone ? 0 : 1); }
  int logits() const { return experts + (shared == Shared::kGated ? 1 : 0); }
};

/// What an expert makes of its gate and its up projection: activation(gate) * up. With a limit above 0 it is instead
/// (up + 1) * gate * sigmoid(1.702 * gate), once the gate is cut to at most the limit, and up to within it either way.
struct Gating {
  Activation activation = Activation::kSilu;
  float limit = 0;
};

struct DeltaNetShape {
  /// Consecutive value heads share a key head.
  int key_heads = 0;
  int value_heads = 0;
  int key_size = 0;
  int value_size = 0;

  int key_width() const { return key_heads * key_size; }
  int value_width() const { return value_heads * value_size; }
  /// Queries, keys and values: what the convolution covers.
  int channels() const { return 2 * key_width() + value_width(); }
  int input_width() const { return channels() + value_width() + 2 * value_heads; }
};

namespace op {

/// Looks up one row of the table for each token, or each token of a source, and multiplies it by `scale`.
struct Embed {
  enum class Index { kToken, kPosition };
  Weight table;
  Index index = Index::kToken;
  float scale = 1;
};

/// Some columns of the row that each token brings with it (Step::inputs), such as another program's hidden states.
struct Input {
  int first_column = 0;
  int width = 0;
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

struct Scale {
  ValueId input;
  float factor;
};

/// Consecutive columns, or those that a vector lists by their numbers. Each may have a factor.
struct Slice {
  ValueId input;
  int first;
  int width;
  std::optional<Weight> columns;
  std::optional<Weight> factors;
};

/// Multiplies each head of the input by a weight of its own. The weights have one shape, [outputs, inputs].
struct HeadLinear {
  ValueId input;
  std::vector<Weight> weights;
};

/// A mixture of gated feed-forward networks: the weighted sum of those that a token's logits choose.
struct Experts {
  struct Expert {
    Projection gate;
    Projection up;
    Projection down;
  };
  ValueId input;
  ValueId logits;
  Routing routing;
  Gating gating;
  /// All of one shape, and alike in having biases. A shared expert comes last.
  std::vector<Expert> experts;
  /// A GPU leaves them in host memory. They then have no shared expert.
  bool in_host = false;
};

/// A gated delta net, which keeps a state of a fixed size for each sequence in place of keys and values. A row of the
/// input is all queries, keys and values, then the output gates z, and then b and a, one for each value head.
///
/// Queries, keys and values pass through a causal convolution and SiLU. A query or key head is then divided by
/// sqrt(its sum of squares + 1e-6), and a query also by sqrt(key_size). Each value head has a matrix S of [key_size,
/// value_size]. A token multiplies it by exp(-decay_rate * softplus(a + decay_bias)), then adds the outer product of k
/// and sigmoid(b) * (v - S^T k). The head's output is the RMS norm of S^T q, times the gain and gate(z).
struct DeltaNet {
  ValueId input;
  DeltaNetShape shape;
  /// [channels, taps]. The last tap meets the token itself.
  Weight convolution;
  /// One for each value head.
  Weight decay_rates;
  Weight decay_biases;
  /// Of value_size.
  Weight gain;
  float epsilon;
  Activation gate = Activation::kSilu;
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

/// Attends over the keys and values that an earlier self-attention of the decoder cached, with its shape and locality.
struct SharedAttention {
  /// The queries.
  ValueId input;
  ValueId owner;
};

/// Multi-head latent attention. The KV cache holds one latent and one rotated key for each token, which all heads
/// share. A head's score is its query times the latent, plus its rotated query times the rotated key. Its output mixes
/// the latents. HeadLinear takes queries into the latent's space, and outputs out of it.
struct LatentAttention {
  ValueId query;
  ValueId rotated_query;
  ValueId latent;
  ValueId rotated_key;
  int heads;
  float scale;
};

/// One row for each of the step's picks.
struct PickRows {
  ValueId input;
};

/// One row for each text, made of the rows of its tokens. The results of several modes lie side by side.
struct Pool {
  /// kRootMean is the sum over the root of the count. In kWeightedMean a token weighs its position plus 1.
  enum class Mode { kFirst, kLast, kMax, kMean, kRootMean, kWeightedMean };
  static constexpr int kMostModes = 6;

  ValueId input;
  std::vector<Mode> modes;
};

}  // namespace op

using Operation = std::variant<op::Embed, op::Norm, op::Linear, op::Activate, op::Add, op::Multiply, op::Scale,
                               op::Slice, op::HeadLinear, op::Experts, op::DeltaNet, op::Rotary, op::Attention,
                               op::SharedAttention, op::LatentAttention, op::PickRows, op::Pool, op::Input>;

/// The values of a program that have a name. Its last value is one of them, and is what a back end computes,
/// unless the program only exports.
struct Outputs {
  /// What the last norm gives: the input of the output layer, or of pooling.
  std::optional<ValueId> hidden;
  std::optional<ValueId> logits;
  /// A vector or a score for each text. Such a program sees each text whole, and keeps nothing from step to step.
  std::optional<ValueId> pooled;
  /// Values with a row for each token, which the host gets side by side (Step::outputs).
  std::vector<ValueId> exported;
};

/// A model as straight-line code. Operation i makes value i.
struct Program {
  std::vector<Operation> operations;
  std::vector<ValueShape> values;
  Outputs outputs;
  /// The most positions that the model can take, in a sequence and in a source.
  int max_context = 0;
  /// For a model whose positions have no natural limit: the context unless the user asks for another. Otherwise 0.
  int usual_context = 0;
  /// The longest sequence that takes no Rotation::long_frequencies, or 0 in a model that has none.
  int short_context = 0;
  /// The format in which most of the weights are stored.
  DType stored_type = DType::kF32;
  /// Whether the family's activations stay in f16's range, so that f32 weights may be narrowed to it instead of bf16.
  bool fits_f16 = false;
  /// Above 0 in a part of a model (parts.h) that ends before the logits: the model's vocabulary.
  int part_vocabulary = 0;

  bool only_exports() const { return part_vocabulary > 0; }
  int vocabulary() const { return only_exports() ? part_vocabulary : values.back().width; }
  /// Of a token's row in Step::inputs and in Step::outputs.
  int input_width() const;
  int export_width() const;
  /// An encoder's operations come first.
  bool has_encoder() const { return values.front().rows == Rows::kSource; }
  /// How many token ids a prompt may use: those of the first table, which is the encoder's if there is one.
  int prompt_vocabulary() const { return static_cast<int>(std::get<op::Embed>(operations.front()).table.rows()); }
};

}  // namespace unspool
