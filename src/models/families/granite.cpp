#include "models/families/granite.h"

#include "models/families.h"

namespace unspool {

LlamaSettings read_granite_settings(const Config& config) {
  const auto factor = [&](std::string_view key) { return static_cast<float>(config.positive(key, 1)); };
  LlamaSettings s = read_llama_settings(config, {});
  s.qkv_bias = s.output_bias = config.flag("attention_bias", false);
  s.attention.scale = factor("attention_multiplier");
  s.embedding_scale = factor("embedding_multiplier");
  s.residual_scale = factor("residual_multiplier");
  s.logit_scale = 1 / factor("logits_scaling");
  return s;
}

/// Llama, with four constant factors.
Program build_granite(const Config& config, const Module& root) {
  LlamaSettings s = read_granite_settings(config);
  s.mlp_bias = config.flag("mlp_bias", false);
  return build_llama_variant(root, s);
}

}  // namespace unspool
