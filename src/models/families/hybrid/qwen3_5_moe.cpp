#include "models/families.h"
#include "models/families/hybrid/qwen3_5.h"
#include "models/layers/experts.h"
#include "models/settings.h"

namespace unspool {

/// Qwen3.5, with experts and a gated shared one in every layer.
Hybrid read_qwen3_5_moe(const Config& config) {
  const Config text = text_config_of(config);
  const HybridSettings s = read_hybrid_settings(text, {.layers = 40, .hidden = 2048, .kv_heads = 2});
  const QwenMixture mixture{read_routing(text, {"num_experts", 256}, {"num_experts_per_tok", 8}),
                            text.size("moe_intermediate_size", 512), text.size("shared_expert_intermediate_size", 512)};
  return {s, [=](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
            return mix_experts(b, x, mixture.read(layer["mlp"], s.hidden, s.activation));
          }};
}

Program build_qwen3_5_moe(const Config& config, const Module& root) {
  return build_hybrid(root, read_qwen3_5_moe(config));
}

}  // namespace unspool
