#include "models/families.h"
#include "models/layers/blocks.h"
#include "models/layers/rope.h"
#include "models/layers/token_tables.h"
#include "models/settings.h"

namespace unspool {

Program build_gpt_neox(const Config& config, const Module& root) {
  const int hidden = config.size("hidden_size", 6144);
  const int ffn = config.size("intermediate_size", 24576);
  const int layers = config.size("num_hidden_layers", 44, kMaxLayers);
  const auto epsilon = static_cast<float>(config.number("layer_norm_eps", 1e-5));
  const bool bias = config.flag("attention_bias", true);
  const bool parallel = config.flag("use_parallel_residual", true);
  const Activation activation = read_activation(config, "hidden_act", "gelu");
  const AttentionShape shape = read_plain_heads(config, "num_attention_heads", 64, hidden);
  const Rope rope = read_rope(config, shape.head_size, config.size("max_position_embeddings", 2048, kMaxContext),
                              {.share = 0.25, .theta_key = "rotary_emb_base", .share_key = "rotary_pct"});
  const RotaryEmbedding rotary{shape.head_size, op::Rotary::Pairing::kHalves, rope.rotation};
  const std::string_view output_name = root["lm_head"].has_weight() ? "lm_head" : "embed_out";
  const auto [body, embedding, output] =
      read_token_tables(root, {"gpt_neox", "embed_in", output_name},
                        {config.size("vocab_size", 50432), hidden, config.flag("tie_word_embeddings", false)});

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) { return b.norm(x, module.layer_norm(hidden, epsilon)); };
  ValueId x = b.embed_tokens(embedding);
  for (int i = 0; i < layers; ++i) {
    const Module layer = body["layers"][i];
    const Qkv qkv =
        split_by_group(layer["attention"]["query_key_value"].linear({3 * hidden, hidden, bias}), shape.heads);
    const AttentionBlock attention{qkv, layer["attention"]["dense"].linear({hidden, hidden, bias}), shape, rotary};
    const FeedForwardBlock mlp =
        read_plain_mlp(layer["mlp"], {"dense_h_to_4h", "dense_4h_to_h"}, {ffn, hidden, true}, activation);
    const ValueId attended = b.add(attend(b, norm(x, layer["input_layernorm"]), attention), x);
    x = b.add(feed_forward(b, norm(parallel ? x : attended, layer["post_attention_layernorm"]), mlp), attended);
  }
  x = norm(b.pick_rows(x), body["final_layer_norm"]);
  return b.finish(b.linear(x, {output}), {.max_context = rope.context, .fits_f16 = true});
}

}  // namespace unspool
