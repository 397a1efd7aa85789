#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "models/layers/blocks.h"
#include "models/layers/rope.h"
#include "models/layers/token_tables.h"
#include "models/module.h"
#include "program/program.h"

namespace unspool {

/// The values of keys that a config leaves out.
struct LlamaDefaults {
  int vocabulary = 32000;
  int context = 2048;
  int layers = 32;
  int hidden = 4096;
  int ffn = 11008;
  int heads = 32;
  /// Unset is one for each query head.
  std::optional<int> kv_heads;
  /// Unset is hidden / heads.
  std::optional<int> head_size;
  std::string_view activation = "silu";
  bool tied = false;
  double epsilon = 1e-6;
  RopeRules rope;
  std::string_view activation_key = "hidden_act";
};

/// A family that descends from Llama reads these, and then sets the members in which it differs.
struct LlamaSettings {
  int vocabulary = 0;
  int context = 0;
  int layers = 0;
  int hidden = 0;
  int ffn = 0;
  bool tied = false;
  float epsilon = 0;
  Activation activation = Activation::kSilu;
  AttentionShape attention;
  RotaryEmbedding rotary;
  /// Each layer's Locality::window.
  std::vector<int> windows;

  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// Queries and keys have an RMS norm of each head.
  bool head_norms = false;
  op::Norm::Kind norm = op::Norm::Kind::kRms;
  /// Without a gate, the feed-forward network has GPT-2's names.
  bool gated = true;
  /// RMS norms multiply by 1 + weight.
  bool offset_norms = false;
  /// In q_proj, each head's query is followed by a gate for its output.
  bool gated_attention = false;
  std::string_view mlp_norm = "post_attention_layernorm";

  float embedding_scale = 1;
  /// Of both halves of a layer, before they join the residual stream.
  float residual_scale = 1;
  float logit_scale = 1;
  /// Above 0, logits become cap * tanh(logits / cap).
  float logit_cap = 0;
  /// As in Program.
  int short_context = 0;

  Normalization read_norm(const Module& module, int width) const;
  /// A window that spans the context hides nothing.
  int window_of(int layer) const { return windows[layer] < context ? windows[layer] : 0; }
};

/// All but `attention` and `rotary`.
LlamaSettings read_llama_sizes(const Config& config, const LlamaDefaults& defaults);
AttentionShape read_grouped_heads(const Config& config, int hidden, const LlamaDefaults& defaults);
LlamaSettings read_llama_settings(const Config& config, const LlamaDefaults& defaults);

/// The two halves of a layer, from its module.
AttentionBlock llama_attention(const Module& layer, const LlamaSettings& s, int index);
FeedForwardBlock llama_mlp(const Module& layer, const LlamaSettings& s);

/// Where a family has its own half of a layer. It takes the normed residual stream, and gives what is added to it.
struct LlamaHalves {
  using Half = std::function<ValueId(ProgramBuilder& b, ValueId x, const Module& layer, int index)>;
  Half attention;
  Half mlp;
  /// Takes every token through the last feed-forward block, and not only those that get logits.
  bool finishes_all_tokens = false;
};

Program build_llama_variant(const Module& root, const LlamaSettings& s, const LlamaHalves& own = {});
/// What follows the last layer, for its picked rows.
Program finish_llama(ProgramBuilder& b, ValueId x, const TokenTables& tables, const LlamaSettings& s);

}  // namespace unspool
