#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "models/module.h"
#include "program/builder.h"

namespace unspool {

// The two halves of a transformer layer. A family fills in the weights, and adds the norms and residuals around them.

struct Qkv {
  Projection query;
  Projection key;
  Projection value;
};

/// Cuts a projection whose outputs are all queries, then all keys, then all values.
Qkv split_in_order(const Projection& fused, const AttentionShape& shape);
/// Cuts a projection whose outputs are equal groups, each a third queries, a third keys and a third values.
Qkv split_by_group(const Projection& fused, int groups);

/// Cuts a projection whose outputs are equal groups, each made of runs of these lengths. Part i has each group's run i.
std::vector<Projection> split_runs(const Projection& fused, const std::vector<int>& runs);

struct AttentionBlock {
  Qkv qkv;
  Projection output;
  AttentionShape shape;
  std::optional<RotaryEmbedding> rotary;
  Locality locality;
  /// Of each head, before the rotation.
  std::optional<Normalization> query_norm;
  std::optional<Normalization> key_norm;
  std::optional<Normalization> value_norm;
  /// Its sigmoid multiplies the heads before the output projection.
  std::optional<Projection> gate;
};

/// The attention alone, without its gate and output projection.
ValueId attend_heads(ProgramBuilder& b, ValueId x, ValueId source, const AttentionBlock& block);
ValueId attend(ProgramBuilder& b, ValueId x, const AttentionBlock& block);
/// Takes the keys and values from `source`, an encoder's output.
ValueId attend_to(ProgramBuilder& b, ValueId x, ValueId source, const AttentionBlock& block);

/// down(activation(up(x))), or with a gate, down(activation(gate(x)) * up(x)).
struct FeedForwardBlock {
  Projection up;
  Projection down;
  Activation activation;
  std::optional<Projection> gate;
  /// One for each input of `down`.
  std::optional<Weight> factors;
};

/// The network without a gate whose two modules have these names.
FeedForwardBlock read_plain_mlp(const Module& module, const std::array<std::string_view, 2>& names,
                                const LinearShape& up, Activation activation);
/// AWQ divides the activation of a network without a gate by numbers that it stores.
std::optional<Weight> read_activation_factors(const Module& module, int width);
/// The gated network of gate_proj, up_proj and down_proj. `up` is the shape of the first two.
FeedForwardBlock read_gated_mlp(const Module& module, const LinearShape& up, Activation activation);

ValueId feed_forward(ProgramBuilder& b, ValueId x, FeedForwardBlock block);

}  // namespace unspool
