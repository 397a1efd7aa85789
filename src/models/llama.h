#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "models/module.h"
#include "program/program.h"

namespace unspool {

/// Where a family that descends from Llama differs from it.
struct LlamaVariant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// The defaults of keys that the config leaves out.
  int vocabulary = 32000;
  int ffn = 11008;
  int context = 2048;
  /// Unset is one for each query head.
  std::optional<int> kv_heads;
};

int read_llama_layers(const Config& config);
Program build_llama_variant(const Config& config, const Module& root, const LlamaVariant& variant);

}  // namespace unspool
