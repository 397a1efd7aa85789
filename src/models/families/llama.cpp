#include "models/families/llama.h"

#include "base/fail.h"
#include "models/families.h"
#include "models/settings.h"

namespace unspool {

Normalization LlamaSettings::read_norm(const Module& module, int width) const {
  if (norm == op::Norm::Kind::kLayer) return module.layer_norm(width, epsilon);
  return offset_norms ? module.offset_rms_norm(width, epsilon) : module.rms_norm(width, epsilon);
}

LlamaSettings read_llama_sizes(const Config& config, const LlamaDefaults& defaults) {
  LlamaSettings s;
  s.vocabulary = config.size("vocab_size", defaults.vocabulary);
  s.context = config.size("max_position_embeddings", defaults.context, kMaxContext);
  s.layers = config.size("num_hidden_layers", defaults.layers, kMaxLayers);
  s.hidden = config.size("hidden_size", defaults.hidden);
  s.ffn = config.size("intermediate_size", defaults.ffn);
  s.tied = config.flag("tie_word_embeddings", defaults.tied);
  s.epsilon = static_cast<float>(config.number("rms_norm_eps", defaults.epsilon));
  s.activation = read_activation(config, defaults.activation_key, defaults.activation);
  s.windows.resize(s.layers);
  return s;
}

AttentionShape read_grouped_heads(const Config& config, int hidden, const LlamaDefaults& defaults) {
  const int heads = config.size("num_attention_heads", defaults.heads);
  const int default_kv_heads = config.is_null("num_key_value_heads") ? heads : defaults.kv_heads.value_or(heads);
  const int kv_heads = config.size("num_key_value_heads", default_kv_heads);
  if (heads % kv_heads != 0) config.reject("num_key_value_heads", fmt::format("it must divide the {} heads", heads));

  const int head_size = read_head_size(config, "head_dim", defaults.head_size.value_or(hidden / heads), heads);
  if (head_size == 0 || head_size % 2 != 0) {
    config.reject(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  fmt::format("rotation needs heads of an even size above 0, not {}", head_size));
  }
  return {heads, kv_heads, head_size, usual_attention_scale(head_size)};
}

LlamaSettings read_llama_settings(const Config& config, const LlamaDefaults& defaults) {
  LlamaSettings s = read_llama_sizes(config, defaults);
  s.attention = read_grouped_heads(config, s.hidden, defaults);
  const Rope rope = read_rope(config, s.attention.head_size, s.context, defaults.rope);
  s.rotary = {s.attention.head_size, op::Rotary::Pairing::kHalves, rope.rotation};
  s.context = rope.context;
  s.short_context = rope.short_context;
  return s;
}

AttentionBlock llama_attention(const Module& layer, const LlamaSettings& s, int index) {
  const Module module = layer["self_attn"];
  const auto& [heads, kv_heads, head_size, scale] = s.attention;
  const LinearShape query{heads * head_size * (s.gated_attention ? 2 : 1), s.hidden, s.qkv_bias};
  const LinearShape key{kv_heads * head_size, s.hidden, s.qkv_bias};
  AttentionBlock block{Qkv{module["q_proj"].linear(query), module["k_proj"].linear(key), module["v_proj"].linear(key)},
                       module["o_proj"].linear({s.hidden, heads * head_size, s.output_bias}),
                       s.attention,
                       s.rotary,
                       {s.window_of(index)}};
  if (s.head_norms) {
    block.query_norm = s.read_norm(module["q_norm"], head_size);
    block.key_norm = s.read_norm(module["k_norm"], head_size);
  }
  if (s.gated_attention) {
    const std::vector<Projection> parts = split_runs(block.qkv.query, {head_size, head_size});
    block.qkv.query = parts[0];
    block.gate = parts[1];
  }
  return block;
}

FeedForwardBlock llama_mlp(const Module& layer, const LlamaSettings& s) {
  const Module module = layer["mlp"];
  const LinearShape up{s.ffn, s.hidden, s.mlp_bias};
  if (s.gated) return read_gated_mlp(module, up, s.activation);
  return read_plain_mlp(module, {"c_fc", "c_proj"}, up, s.activation);
}

Program build_llama_variant(const Module& root, const LlamaSettings& s, const LlamaHalves& own) {
  const TokenTables tables = read_text_tables(root, {s.vocabulary, s.hidden, s.tied});
  // No later token reads what the last feed-forward block makes. Experts need a row for each token.
  const bool picks_early = !own.mlp && !own.finishes_all_tokens;
  ProgramBuilder b;
  ValueId x = b.embed_tokens(tables.embedding, Rows::kTokens, s.embedding_scale);
  for (int i = 0; i < s.layers; ++i) {
    const Module layer = tables.body["layers"][i];
    ValueId y = b.norm(x, s.read_norm(layer["input_layernorm"], s.hidden));
    y = own.attention ? own.attention(b, y, layer, i) : attend(b, y, llama_attention(layer, s, i));
    x = b.add(b.scale(y, s.residual_scale), x);
    if (i == s.layers - 1 && picks_early) x = b.pick_rows(x);
    y = b.norm(x, s.read_norm(layer[s.mlp_norm], s.hidden));
    y = own.mlp ? own.mlp(b, y, layer, i) : feed_forward(b, y, llama_mlp(layer, s));
    x = b.add(b.scale(y, s.residual_scale), x);
  }
  return finish_llama(b, picks_early ? x : b.pick_rows(x), tables, s);
}

Program finish_llama(ProgramBuilder& b, ValueId x, const TokenTables& tables, const LlamaSettings& s) {
  x = b.norm(x, scaled_norm(s.read_norm(tables.body["norm"], s.hidden), s.logit_scale));
  x = b.linear(x, {tables.output});
  if (s.logit_cap > 0) x = b.scale(b.activate(b.scale(x, 1 / s.logit_cap), Activation::kTanh), s.logit_cap);
  return b.finish(x, {.max_context = s.context, .short_context = s.short_context});
}

Program build_llama(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(config, {});
  s.qkv_bias = s.output_bias = config.flag("attention_bias", false);
  s.mlp_bias = config.flag("mlp_bias", false);
  return build_llama_variant(root, s);
}

}  // namespace unspool
