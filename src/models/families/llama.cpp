#include "models/families/llama.h"

#include "base/fail.h"
#include "models/families.h"
#include "models/layers/blocks.h"
#include "models/layers/rope.h"
#include "models/layers/token_tables.h"
#include "models/settings.h"

namespace unspool {
namespace {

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

AttentionBlock llama_attention(const Module& module, const LlamaSettings& s, int window) {
  const auto& [heads, kv_heads, head_size, scale] = s.attention;
  const LinearShape query{heads * head_size, s.hidden, s.qkv_bias};
  const LinearShape key{kv_heads * head_size, s.hidden, s.qkv_bias};
  AttentionBlock block{{module["q_proj"].linear(query), module["k_proj"].linear(key), module["v_proj"].linear(key)},
                       module["o_proj"].linear({s.hidden, query.outputs, s.output_bias}),
                       s.attention,
                       s.rotary,
                       {window}};
  if (s.head_norms) {
    block.query_norm = module["q_norm"].rms_norm(head_size, s.epsilon);
    block.key_norm = module["k_norm"].rms_norm(head_size, s.epsilon);
  }
  return block;
}

FeedForwardBlock llama_mlp(const Module& module, const LlamaSettings& s) {
  const LinearShape up{s.ffn, s.hidden, s.mlp_bias};
  const LinearShape down{s.hidden, s.ffn, s.mlp_bias};
  if (!s.gated) return {module["c_fc"].linear(up), module["c_proj"].linear(down), s.activation};
  return {module["up_proj"].linear(up), module["down_proj"].linear(down), s.activation, module["gate_proj"].linear(up)};
}

}  // namespace

LlamaSettings read_llama_settings(const Config& config, const LlamaDefaults& defaults) {
  LlamaSettings s;
  s.vocabulary = config.size("vocab_size", defaults.vocabulary);
  s.layers = config.size("num_hidden_layers", defaults.layers, kMaxLayers);
  s.hidden = config.size("hidden_size", defaults.hidden);
  s.ffn = config.size("intermediate_size", defaults.ffn);
  s.tied = config.flag("tie_word_embeddings", defaults.tied);
  s.epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  s.activation = read_activation(config, "hidden_act", defaults.activation);
  s.attention = read_grouped_heads(config, s.hidden, defaults);
  const int max_positions = config.size("max_position_embeddings", defaults.context, kMaxContext);
  const Rope rope = read_rope(config, s.attention.head_size, max_positions);
  s.rotary = {s.attention.head_size, op::Rotary::Pairing::kHalves, rope.rotation};
  s.context = rope.context;
  s.windows.resize(s.layers);
  return s;
}

Program build_llama_variant(const Module& root, const LlamaSettings& s) {
  const auto [body, embedding, output] =
      read_token_tables(root, {"model", "embed_tokens"}, {s.vocabulary, s.hidden, s.tied});

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) {
    const bool is_rms = s.norm == op::Norm::Kind::kRms;
    return b.norm(x, is_rms ? module.rms_norm(s.hidden, s.epsilon) : module.layer_norm(s.hidden, s.epsilon));
  };
  ValueId x = b.embed_tokens(embedding);
  for (int i = 0; i < s.layers; ++i) {
    const Module layer = body["layers"][i];
    // A window that spans the context hides nothing.
    const AttentionBlock attention =
        llama_attention(layer["self_attn"], s, s.windows[i] < s.context ? s.windows[i] : 0);
    const FeedForwardBlock mlp = llama_mlp(layer["mlp"], s);
    x = b.add(attend(b, norm(x, layer["input_layernorm"]), attention), x);
    x = b.add(feed_forward(b, norm(x, layer["post_attention_layernorm"]), mlp), x);
  }
  x = norm(b.pick_rows(x), body["norm"]);
  return b.finish(b.linear(x, {output}), {.max_context = s.context});
}

Program build_llama(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(config, {});
  s.qkv_bias = s.output_bias = config.flag("attention_bias", false);
  s.mlp_bias = config.flag("mlp_bias", false);
  return build_llama_variant(root, s);
}

}  // namespace unspool
