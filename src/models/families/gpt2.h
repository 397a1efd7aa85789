#pragma once

#include "models/layers/blocks.h"
#include "models/module.h"
#include "models/settings.h"

namespace unspool {

struct Gpt2Layer {
  AttentionBlock attention;
  FeedForwardBlock mlp;
};

/// Where a family that descends from GPT-2 differs from it.
struct Gpt2Variant {
  Gpt2Layer (*read_layer)(const Config& config, const Module& layer, int index, const GptSettings& settings);
  bool fits_f16 = false;
};

Program build_gpt2_variant(const Config& config, const Module& root, const Gpt2Variant& variant);

}  // namespace unspool
