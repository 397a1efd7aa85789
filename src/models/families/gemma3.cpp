#include "models/families/gemma3.h"

#include <cmath>

#include "models/families.h"
#include "models/layers/sliding_window.h"
#include "models/settings.h"

namespace unspool {

LlamaSettings read_gemma_settings(const Config& text, int vocabulary, int layers) {
  const LlamaDefaults defaults{.vocabulary = vocabulary,
                               .context = 131072,
                               .layers = layers,
                               .hidden = 2304,
                               .ffn = 9216,
                               .heads = 8,
                               .kv_heads = 4,
                               .head_size = 256,
                               .activation = "gelu_pytorch_tanh",
                               .tied = true,
                               .activation_key = "hidden_activation"};
  LlamaSettings s = read_llama_sizes(text, defaults);
  s.attention = read_grouped_heads(text, s.hidden, defaults);
  s.qkv_bias = s.output_bias = text.flag("attention_bias", false);
  s.embedding_scale = std::sqrt(static_cast<float>(s.hidden));
  if (text.has("final_logit_softcapping")) s.logit_cap = static_cast<float>(text.positive("final_logit_softcapping"));
  return s;
}

/// Llama with a norm after each half too, and windows in most layers. transformers never applies
/// attn_logit_softcapping.
Program build_gemma3(const Config& config, const Module& root) {
  const Config text = text_config_of(config);
  if (text.flag("use_bidirectional_attention", false)) {
    text.reject("use_bidirectional_attention", "only causal attention is implemented");
  }
  LlamaSettings s = read_gemma_settings(text, 262208, 26);
  // transformers' multimodal class has no cap.
  if (config.text("model_type") == "gemma3") s.logit_cap = 0;
  s.head_norms = s.offset_norms = true;
  s.mlp_norm = "pre_feedforward_layernorm";
  s.attention.scale = static_cast<float>(1 / std::sqrt(text.positive("query_pre_attn_scalar", 256)));
  const std::vector<bool> is_sliding =
      read_layer_kinds(text, s.layers, "sliding_attention", text.size("sliding_window_pattern", 6));
  s.windows = windows_of(text, is_sliding, read_window(text, 4096));
  const int head_size = s.attention.head_size;
  const Config by_type = text.section("rope_parameters");
  const Config of_full = by_type.section("full_attention");
  const Config scaling = text.has("rope_scaling") ? text.section("rope_scaling").with_defaults(of_full) : of_full;
  const Rope full = read_layer_rope(text, scaling, head_size, s.context, {.theta = 1e6});
  const Rope local = read_layer_rope(text, by_type.section("sliding_attention"), head_size, s.context,
                                     {.theta_key = "rope_local_base_freq"});
  s.context = full.context;

  const auto attention = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    AttentionBlock block = llama_attention(layer, s, index);
    block.rotary = {head_size, op::Rotary::Pairing::kHalves, (is_sliding[index] ? local : full).rotation};
    return b.norm(attend(b, x, block), s.read_norm(layer["post_attention_layernorm"], s.hidden));
  };
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
    return b.norm(feed_forward(b, x, llama_mlp(layer, s)), s.read_norm(layer["post_feedforward_layernorm"], s.hidden));
  };
  return build_llama_variant(root, s, {attention, mlp});
}

}  // namespace unspool
