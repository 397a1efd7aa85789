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

Program build_hybrid(const Module& root, const Hybrid& hybrid) {
  const HybridSettings& s = hybrid.settings;
  const auto attention = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    return s.is_recurrent[index] ? gated_delta_net(b, x, layer["linear_attn"], s.delta_net)
                                 : attend(b, x, llama_attention(layer, s, index));
  };
  // Whether or not the layer is used: a GPU sums picked rows in another order.
  return build_llama_variant(root, s, {attention, hybrid.mlp, /*finishes_all_tokens=*/has_prediction_layer(root)});
}

bool has_prediction_layer(const Module& root) { return root["mtp.layers.0.input_layernorm"].has_weight(); }

PredictionLayer build_prediction_layer(const Module& root, const Hybrid& hybrid) {
  const HybridSettings& s = hybrid.settings;
  const TokenTables tables = read_text_tables(root, {s.vocabulary, s.hidden, s.tied});
  const Module mtp = root["mtp"];
  const Module layer = mtp["layers"][0];
  const Normalization last_norm = s.read_norm(mtp["norm"], s.hidden);

  ProgramBuilder b;
  ValueId x = b.linear(b.input(2 * s.hidden), mtp["fc"].linear({s.hidden, 2 * s.hidden}));
  ValueId y = b.norm(x, s.read_norm(layer["input_layernorm"], s.hidden));
  x = b.add(attend(b, y, llama_attention(layer, s, 0)), x);
  y = b.norm(x, s.read_norm(layer[s.mlp_norm], s.hidden));
  x = b.add(hybrid.mlp ? hybrid.mlp(b, y, layer, 0) : feed_forward(b, y, llama_mlp(layer, s)), x);
  b.export_value(x);
  const ValueId logits = b.linear(b.norm(b.pick_rows(x), last_norm), {tables.output});

  const auto gain_of = [&](const Module& norm) { return s.read_norm(norm, s.hidden).gain.to_floats(); };
  return {.program = b.finish(logits, {.max_context = s.context, .short_context = s.short_context}),
          .embedding = tables.embedding,
          .embedding_gain = gain_of(mtp["pre_fc_norm_embedding"]),
          .hidden_gain = gain_of(mtp["pre_fc_norm_hidden"]),
          .model_gain = gain_of(tables.body["norm"]),
          .layer_gain = last_norm.gain.to_floats(),
          .epsilon = s.epsilon};
}

Hybrid read_qwen3_5(const Config& config) { return {read_hybrid_settings(text_config_of(config), {})}; }

Program build_qwen3_5(const Config& config, const Module& root) { return build_hybrid(root, read_qwen3_5(config)); }

}  // namespace unspool
