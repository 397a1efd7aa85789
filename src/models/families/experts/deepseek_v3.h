#pragma once

#include <vector>

#include "models/families/llama.h"

namespace unspool {

/// The values of keys that a config leaves out, beyond Llama's.
struct DeepseekDefaults {
  int heads = 128;
  int query_rank = 1536;
  int plain_size = 128;
  int value_size = 128;
  int experts = 256;
  int chosen = 8;
  int groups = 8;
  int chosen_groups = 4;
  int expert_width = 2048;
  double routed_scale = 2.5;
};

/// Latent attention, and in the layers that are marked, sigmoid-routed experts beside shared ones.
Program build_deepseek_variant(const Config& config, const Module& root, LlamaSettings s,
                               const DeepseekDefaults& defaults, const std::vector<bool>& is_sparse);

}  // namespace unspool
