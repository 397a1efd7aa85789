#include "models/families.h"
#include "models/settings.h"
#include "models/token_tables.h"

namespace unspool {
namespace {

AttentionShape attention_of_layer(const Config& config, const GptSettings& s, int layer) {
  AttentionShape shape = s.attention();
  if (!config.flag("scale_attn_weights", true)) shape.scale = 1;
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) shape.scale /= static_cast<float>(layer + 1);
  return shape;
}

ValueId attend(ProgramBuilder& b, ValueId x, const Module& module, const AttentionShape& shape) {
  const int hidden = shape.heads * shape.head_size;
  const Projection qkv = module["c_attn"].conv1d({3 * hidden, hidden});
  const auto third = [&](std::int64_t index) { return b.linear(x, qkv.slice_outputs(index * hidden, hidden)); };
  const ValueId q = third(0);
  const ValueId k = third(1);
  const ValueId v = third(2);
  return b.linear(b.attention(q, k, v, shape), module["c_proj"].conv1d({hidden, hidden}));
}

ValueId mlp(ProgramBuilder& b, ValueId x, const Module& module, const GptSettings& s) {
  const ValueId inner = b.activate(b.linear(x, module["c_fc"].conv1d({s.ffn, s.hidden})), s.activation);
  return b.linear(inner, module["c_proj"].conv1d({s.hidden, s.ffn}));
}

}  // namespace

Program build_gpt2(const Config& config, const Module& root) {
  const GptSettings s =
      read_gpt_settings(config, {.vocabulary = 50257, .context = 1024, .layers = 12, .hidden = 768, .heads = 12});
  if (config.flag("add_cross_attention", false)) {
    config.reject("add_cross_attention", "attention over an encoder is not implemented");
  }
  const auto [body, embedding, output] =
      read_token_tables(root, {"transformer", "wte", s.vocabulary, s.hidden, config.flag("tie_word_embeddings", true)});

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) { return b.norm(x, module.layer_norm(s.hidden, s.epsilon)); };
  ValueId x = b.embed_tokens(embedding);
  x = b.add(x, b.embed_positions(body["wpe"].embedding(s.context, s.hidden)));
  for (int i = 0; i < s.layers; ++i) {
    const Module layer = body["h"][i];
    x = b.add(attend(b, norm(x, layer["ln_1"]), layer["attn"], attention_of_layer(config, s, i)), x);
    x = b.add(mlp(b, norm(x, layer["ln_2"]), layer["mlp"], s), x);
  }
  x = norm(b.pick_rows(x), body["ln_f"]);
  return b.finish(b.linear(x, {output}), {.max_context = s.context, .fits_f16 = true});
}

}  // namespace unspool
