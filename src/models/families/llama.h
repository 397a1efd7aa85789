#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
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
};

LlamaSettings read_llama_settings(const Config& config, const LlamaDefaults& defaults);
Program build_llama_variant(const Module& root, const LlamaSettings& s);

}  // namespace unspool
