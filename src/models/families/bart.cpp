#include "models/families/bart.h"

#include <cmath>

#include "models/families.h"
#include "models/layers/blocks.h"
#include "models/settings.h"

namespace unspool {
namespace {

/// The encoder or the decoder.
struct BartStack {
  Module module;
  int layers = 0;
  int ffn = 0;
  AttentionShape shape;
};

AttentionBlock bart_attention(const Module& module, const AttentionShape& shape) {
  const int hidden = shape.heads * shape.head_size;
  const auto read = [&](std::string_view name) { return module[name].linear({hidden, hidden, true}); };
  return {Qkv{read("q_proj"), read("k_proj"), read("v_proj")}, read("out_proj"), shape};
}

}  // namespace

BartBody read_bart_body(const Config& config, const Module& root) {
  require_both_halves(config);
  const bool is_bare = root["encoder"]["layers"][0]["fc1"].has_weight();
  return {is_bare ? root : root["model"], config.size(key_or_alias(config, "d_model", "hidden_size"), 1024),
          config.size("max_position_embeddings", 1024), config.flag("tie_word_embeddings", true)};
}

Program build_bart_variant(const Config& config, const Module& root, const BartVariant& variant) {
  const BartBody body = read_bart_body(config, root);
  const int hidden = body.hidden;
  const Activation activation = read_activation(config, "activation_function", "gelu");
  const float scale = config.flag("scale_embedding", false) ? static_cast<float>(std::sqrt(hidden)) : 1;
  const BartStack encoder{
      body.module["encoder"], config.size(key_or_alias(config, "encoder_layers", "num_hidden_layers"), 12, kMaxLayers),
      config.size("encoder_ffn_dim", 4096),
      read_plain_heads(config, key_or_alias(config, "encoder_attention_heads", "num_attention_heads"), 16, hidden)};
  const BartStack decoder{body.module["decoder"], config.size("decoder_layers", 12, kMaxLayers),
                          config.size("decoder_ffn_dim", 4096),
                          read_plain_heads(config, "decoder_attention_heads", 16, hidden)};

  ProgramBuilder b;
  const auto norm = [&](ValueId x, const Module& module) { return b.norm(x, module.layer_norm(hidden, 1e-5F)); };
  const auto embed = [&](const BartStack& stack, const Weight& tokens, const Weight& positions, Rows rows) {
    ValueId x = b.embed_tokens(tokens, rows, scale);
    x = b.add(x, b.embed_positions(positions, rows));
    return variant.normalize_embedding ? norm(x, stack.module["layernorm_embedding"]) : x;
  };
  // Each norm follows its residual. The decoder's last one needs only the picked rows.
  const auto run = [&](const BartStack& stack, ValueId x, std::optional<ValueId> source) {
    for (int i = 0; i < stack.layers; ++i) {
      const Module layer = stack.module["layers"][i];
      x = norm(b.add(attend(b, x, bart_attention(layer["self_attn"], stack.shape)), x), layer["self_attn_layer_norm"]);
      if (source) {
        x = b.add(attend_to(b, x, *source, bart_attention(layer["encoder_attn"], stack.shape)), x);
        x = norm(x, layer["encoder_attn_layer_norm"]);
      }
      const FeedForwardBlock mlp{layer["fc1"].linear({stack.ffn, hidden, true}),
                                 layer["fc2"].linear({hidden, stack.ffn, true}), activation};
      x = b.add(feed_forward(b, x, mlp), x);
      x = norm(source && i == stack.layers - 1 ? b.pick_rows(x) : x, layer["final_layer_norm"]);
    }
    return x;
  };

  const EncoderDecoderTables& tokens = variant.tokens;
  const ValueId source = run(encoder, embed(encoder, tokens.encoder, variant.encoder_positions, Rows::kSource), {});
  const ValueId x = run(decoder, embed(decoder, tokens.decoder, variant.decoder_positions, Rows::kTokens), source);
  const Projection output{tokens.output,
                          root.optional_row("final_logits_bias", static_cast<int>(tokens.output.rows()))};
  return b.finish(b.linear(x, output), {.max_context = body.context, .fits_f16 = true});
}

Program build_bart(const Config& config, const Module& root) {
  const BartBody body = read_bart_body(config, root);
  const auto positions = [&](std::string_view stack) {
    constexpr int kUnusedRows = 2;
    const Weight table = body.module[stack]["embed_positions"].embedding(kUnusedRows + body.context, body.hidden);
    return table.slice_rows(kUnusedRows, body.context);
  };
  const EncoderDecoderTables tokens =
      read_shared_tables(body.module, root["lm_head"], {config.size("vocab_size", 50265), body.hidden, body.tied});
  return build_bart_variant(config, root,
                            {tokens, positions("encoder"), positions("decoder"), /*normalize_embedding=*/true});
}

}  // namespace unspool
