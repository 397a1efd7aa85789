#include "models/llama.h"

#include "base/fail.h"
#include "models/families.h"
#include "models/rope.h"
#include "models/settings.h"
#include "models/token_tables.h"

namespace unspool {
namespace {

struct Settings {
  LlamaVariant variant;
  int hidden = 0;
  int ffn = 0;
  float epsilon = 0;
  Activation activation = Activation::kSilu;
  AttentionShape attention;
  RotaryEmbedding rotary;
  int context = 0;
};

AttentionShape read_attention(const Config& config, int hidden, std::optional<int> default_kv_heads) {
  const int heads = config.size("num_attention_heads", 32);
  if (config.is_null("num_key_value_heads")) default_kv_heads.reset();
  const int kv_heads = config.size("num_key_value_heads", default_kv_heads.value_or(heads));
  if (heads % kv_heads != 0) config.reject("num_key_value_heads", fmt::format("it must divide the {} heads", heads));

  const int head_size = config.size("head_dim", hidden / heads, kMaxDimension / heads);
  if (head_size == 0 || head_size % 2 != 0) {
    config.reject(config.has("head_dim") ? "head_dim" : "num_attention_heads",
                  fmt::format("rotation needs heads of an even size above 0, not {}", head_size));
  }
  return {heads, kv_heads, head_size, usual_attention_scale(head_size)};
}

Settings read_settings(const Config& config, const LlamaVariant& variant) {
  Settings s{variant};
  s.hidden = config.size("hidden_size", 4096);
  s.ffn = config.size("intermediate_size", variant.ffn);
  s.epsilon = static_cast<float>(config.number("rms_norm_eps", 1e-6));
  s.activation = read_activation(config, "hidden_act", "silu");
  s.attention = read_attention(config, s.hidden, variant.kv_heads);
  const int max_positions = config.size("max_position_embeddings", variant.context, kMaxContext);
  const Rope rope = read_rope(config, s.attention.head_size, max_positions);
  s.rotary = {s.attention.head_size, op::Rotary::Pairing::kHalves, rope.rotation};
  s.context = rope.context;
  return s;
}

ValueId attend(ProgramBuilder& b, ValueId x, const Module& module, const Settings& s) {
  const int q_width = s.attention.heads * s.attention.head_size;
  const int kv_width = s.attention.kv_heads * s.attention.head_size;
  const bool bias = s.variant.qkv_bias;
  const ValueId q = b.rotary(b.linear(x, module["q_proj"].linear({q_width, s.hidden, bias})), s.rotary);
  const ValueId k = b.rotary(b.linear(x, module["k_proj"].linear({kv_width, s.hidden, bias})), s.rotary);
  const ValueId v = b.linear(x, module["v_proj"].linear({kv_width, s.hidden, bias}));
  const ValueId mixed = b.attention(q, k, v, s.attention);
  return b.linear(mixed, module["o_proj"].linear({s.hidden, q_width, s.variant.output_bias}));
}

ValueId feed_forward(ProgramBuilder& b, ValueId x, const Module& module, const Settings& s) {
  const bool bias = s.variant.mlp_bias;
  const ValueId gate = b.activate(b.linear(x, module["gate_proj"].linear({s.ffn, s.hidden, bias})), s.activation);
  const ValueId up = b.linear(x, module["up_proj"].linear({s.ffn, s.hidden, bias}));
  return b.linear(b.multiply(gate, up), module["down_proj"].linear({s.hidden, s.ffn, bias}));
}

}  // namespace

int read_llama_layers(const Config& config) { return config.size("num_hidden_layers", 32, kMaxLayers); }

Program build_llama_variant(const Config& config, const Module& root, const LlamaVariant& variant) {
  const Settings s = read_settings(config, variant);
  const int layers = read_llama_layers(config);
  const auto [body, embedding, output] =
      read_token_tables(root, {"model", "embed_tokens", config.size("vocab_size", variant.vocabulary), s.hidden,
                               config.flag("tie_word_embeddings", false)});

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) { return b.norm(x, module.rms_norm(s.hidden, s.epsilon)); };
  ValueId x = b.embed_tokens(embedding);
  for (int i = 0; i < layers; ++i) {
    const Module layer = body["layers"][i];
    x = b.add(attend(b, norm(x, layer["input_layernorm"]), layer["self_attn"], s), x);
    x = b.add(feed_forward(b, norm(x, layer["post_attention_layernorm"]), layer["mlp"], s), x);
  }
  x = norm(b.pick_rows(x), body["norm"]);
  return b.finish(b.linear(x, {output}), {.max_context = s.context});
}

Program build_llama(const Config& config, const Module& root) {
  const bool attention_bias = config.flag("attention_bias", false);
  return build_llama_variant(
      config, root,
      {.qkv_bias = attention_bias, .output_bias = attention_bias, .mlp_bias = config.flag("mlp_bias", false)});
}

}  // namespace unspool
