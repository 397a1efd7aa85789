#pragma once

#include <vector>

#include "models/families/llama.h"
#include "models/layers/delta_net.h"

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
Program build_hybrid(const Module& root, const HybridSettings& s, const LlamaHalves::Half& mlp = {});

}  // namespace unspool
