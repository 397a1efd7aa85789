#include "models/families/gptj.h"

#include "base/fail.h"
#include "models/families.h"
#include "models/layers/rope.h"
#include "models/layers/token_tables.h"
#include "models/settings.h"

namespace unspool {
namespace {

RotaryEmbedding read_gptj_rotary(const Config& config, int head_size) {
  const int width = config.size("rotary_dim", 64);
  if (config.is_null("rotary_dim") || width % 2 != 0 || width > head_size) {
    config.reject("rotary_dim", fmt::format("it must be an even number, up to the head size of {}", head_size));
  }
  return {head_size, op::Rotary::Pairing::kAdjacent, plain_rotation(10000, width)};
}

}  // namespace

Program build_gptj_variant(const Config& config, const Module& root,
                           const std::function<Qkv(const Module& attention, int hidden)>& read_qkv) {
  const GptSettings s =
      read_gpt_settings(config, {.vocabulary = 50400, .context = 2048, .layers = 28, .hidden = 4096, .heads = 16});
  const RotaryEmbedding rotary = read_gptj_rotary(config, s.attention().head_size);
  const auto [body, embedding, output] = read_token_tables(
      root, {"transformer", "wte"}, {s.vocabulary, s.hidden, config.flag("tie_word_embeddings", false)});

  ProgramBuilder b;
  ValueId x = b.embed_tokens(embedding);
  for (int i = 0; i < s.layers; ++i) {
    const Module layer = body["h"][i];
    const AttentionBlock attention{read_qkv(layer["attn"], s.hidden),
                                   layer["attn"]["out_proj"].linear({s.hidden, s.hidden}), s.attention(), rotary};
    const FeedForwardBlock mlp =
        read_plain_mlp(layer["mlp"], {"fc_in", "fc_out"}, {s.ffn, s.hidden, true}, s.activation);
    // The two run in parallel, on one norm.
    const ValueId normed = b.norm(x, layer["ln_1"].layer_norm(s.hidden, s.epsilon));
    x = b.add(attend(b, normed, attention), x);
    x = b.add(feed_forward(b, normed, mlp), x);
  }
  x = b.norm(b.pick_rows(x), body["ln_f"].layer_norm(s.hidden, s.epsilon));
  const ValueId logits = b.linear(x, {output, root["lm_head"].bias(s.vocabulary)});
  return b.finish(logits, {.max_context = s.context, .fits_f16 = true});
}

Program build_gptj(const Config& config, const Module& root) {
  return build_gptj_variant(config, root, [](const Module& attention, int hidden) {
    const auto read = [&](std::string_view name) { return attention[name].linear({hidden, hidden}); };
    return Qkv{read("q_proj"), read("k_proj"), read("v_proj")};
  });
}

}  // namespace unspool
