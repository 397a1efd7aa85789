#include "models/families/hybrid/qwen3_5.h"

#include "models/families.h"
#include "models/settings.h"

namespace unspool {

HybridSettings read_hybrid_settings(const Config& config, const HybridDefaults& defaults) {
  // For text, the three axes of mrope_section hold one position, which is ordinary RoPE.
  HybridSettings s{read_llama_settings(config, {.vocabulary = defaults.vocabulary,
                                                .context = 32768,
                                                .layers = defaults.layers,
                                                .hidden = defaults.hidden,
                                                .ffn = defaults.ffn,
                                                .heads = 16,
                                                .kv_heads = defaults.kv_heads,
                                                .head_size = 256,
                                                .rope = {.share = 0.25}})};
  s.qkv_bias = s.output_bias = config.flag("attention_bias", false);
  s.head_norms = s.offset_norms = s.gated_attention = true;
  if (!config.flag("attn_output_gate", true)) config.reject("attn_output_gate", "this family's attention has a gate");
  s.delta_net = read_delta_net_settings(config, s.hidden, s.epsilon);
  s.is_recurrent = read_layer_kinds(config, s.layers, "linear_attention", config.size("full_attention_interval", 4));
  return s;
}

Program build_hybrid(const Module& root, const HybridSettings& s, const LlamaHalves::Half& mlp) {
  const auto attention = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    return s.is_recurrent[index] ? gated_delta_net(b, x, layer["linear_attn"], s.delta_net)
                                 : attend(b, x, llama_attention(layer, s, index));
  };
  return build_llama_variant(root, s, {attention, mlp});
}

Program build_qwen3_5(const Config& config, const Module& root) {
  return build_hybrid(root, read_hybrid_settings(text_config_of(config), {}));
}

}  // namespace unspool
