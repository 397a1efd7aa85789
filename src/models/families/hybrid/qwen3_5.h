#pragma once

#include <vector>

#include "models/families/llama.h"
#include "models/layers/delta_net.h"
#include "models/prediction_layer.h"

namespace unspool {

/// The attention halves of Qwen's hybrids: gated delta nets, and in every few layers a gated attention.
struct HybridSettings : LlamaSettings {
  DeltaNetSettings delta_net;
  std::vector<bool> is_recurrent;
};

struct HybridDefaults {
  int vocabulary = 248320;
  int layers = 32;
  int hidden = 4096;
  int ffn = 12288;
  int kv_heads = 4;
};

HybridSettings read_hybrid_settings(const Config& config, const HybridDefaults& defaults);

struct Hybrid {
  HybridSettings settings;
  /// Empty where all layers are dense.
  LlamaHalves::Half mlp;
};

Hybrid read_qwen3_5(const Config& config);
Hybrid read_qwen3_5_moe(const Config& config);
Hybrid read_qwen3_next(const Config& config);
Program build_hybrid(const Module& root, const Hybrid& hybrid);

bool has_prediction_layer(const Module& root);
/// The module `mtp`: one layer of full attention, between the model's own embeddings and output layer.
PredictionLayer build_prediction_layer(const Module& root, const Hybrid& hybrid);

}  // namespace unspool
