#include "models/families/gpt2.h"

#include "models/families.h"
#include "models/layers/token_tables.h"

namespace unspool {
namespace {

Gpt2Layer read_gpt2_layer(const Config& config, const Module& layer, int index, const GptSettings& s) {
  AttentionShape shape = s.attention();
  if (!config.flag("scale_attn_weights", true)) shape.scale = 1;
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) shape.scale /= static_cast<float>(index + 1);
  const Module attention = layer["attn"];
  const Module mlp = layer["mlp"];
  return {AttentionBlock{split_in_order(attention["c_attn"].conv1d({3 * s.hidden, s.hidden}), shape),
                         attention["c_proj"].conv1d({s.hidden, s.hidden}), shape},
          {mlp["c_fc"].conv1d({s.ffn, s.hidden}), mlp["c_proj"].conv1d({s.hidden, s.ffn}), s.activation, std::nullopt,
           read_activation_factors(mlp, s.ffn)}};
}

}  // namespace

Program build_gpt2_variant(const Config& config, const Module& root, const Gpt2Variant& variant) {
  const GptSettings s =
      read_gpt_settings(config, {.vocabulary = 50257, .context = 1024, .layers = 12, .hidden = 768, .heads = 12});
  const auto [body, embedding, output] = read_token_tables(
      root, {"transformer", "wte"}, {s.vocabulary, s.hidden, config.flag("tie_word_embeddings", true)});

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) { return b.norm(x, module.layer_norm(s.hidden, s.epsilon)); };
  ValueId x = b.embed_tokens(embedding);
  x = b.add(x, b.embed_positions(body["wpe"].embedding(s.context, s.hidden)));
  for (int i = 0; i < s.layers; ++i) {
    const Module layer = body["h"][i];
    const auto [attention, mlp] = variant.read_layer(config, layer, i, s);
    x = b.add(attend(b, norm(x, layer["ln_1"]), attention), x);
    x = b.add(feed_forward(b, norm(x, layer["ln_2"]), mlp), x);
  }
  x = norm(b.pick_rows(x), body["ln_f"]);
  return b.finish(b.linear(x, {output}), {.max_context = s.context, .fits_f16 = variant.fits_f16});
}

Program build_gpt2(const Config& config, const Module& root) {
  return build_gpt2_variant(config, root, {read_gpt2_layer, /*fits_f16=*/true});
}

}  // namespace unspool
