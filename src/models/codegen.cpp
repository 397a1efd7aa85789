#include <vector>

#include "base/fail.h"
#include "models/families.h"
#include "models/rope.h"
#include "models/settings.h"
#include "models/token_tables.h"

namespace unspool {
namespace {

/// The fused projection holds one block for each device that the model was trained on, and each block is Q, V, K.
constexpr int kBlocks = 4;
enum class Part { kQuery, kValue, kKey };

Projection part_of(const Weight& fused, Part part) {
  const std::int64_t rows = fused.rows() / 3 / kBlocks;
  std::vector<Weight> pieces;
  pieces.reserve(kBlocks);
  for (int block = 0; block < kBlocks; ++block) {
    pieces.push_back(fused.slice_rows((3 * block + static_cast<int>(part)) * rows, rows));
  }
  return {Weight::concatenate(pieces)};
}

RotaryEmbedding read_rotary(const Config& config, int head_size) {
  const int width = config.size("rotary_dim", 64);
  if (config.is_null("rotary_dim") || width % 2 != 0 || width > head_size) {
    config.reject("rotary_dim", fmt::format("it must be an even number, up to the head size of {}", head_size));
  }
  return {head_size, op::Rotary::Pairing::kAdjacent, plain_rotation(10000, width)};
}

ValueId attend(ProgramBuilder& b, ValueId x, const Module& module, const GptSettings& s,
               const RotaryEmbedding& rotary) {
  const Weight fused = module["qkv_proj"].linear({3 * s.hidden, s.hidden}).weight;
  const ValueId q = b.rotary(b.linear(x, part_of(fused, Part::kQuery)), rotary);
  const ValueId k = b.rotary(b.linear(x, part_of(fused, Part::kKey)), rotary);
  const ValueId v = b.linear(x, part_of(fused, Part::kValue));
  return b.linear(b.attention(q, k, v, s.attention()), module["out_proj"].linear({s.hidden, s.hidden}));
}

ValueId feed_forward(ProgramBuilder& b, ValueId x, const Module& module, const GptSettings& s) {
  const ValueId inner = b.activate(b.linear(x, module["fc_in"].linear({s.ffn, s.hidden, true})), s.activation);
  return b.linear(inner, module["fc_out"].linear({s.hidden, s.ffn, true}));
}

}  // namespace

Program build_codegen(const Config& config, const Module& root) {
  const GptSettings s =
      read_gpt_settings(config, {.vocabulary = 50400, .context = 2048, .layers = 28, .hidden = 4096, .heads = 16});
  if (s.hidden % kBlocks != 0) config.reject("n_embd", fmt::format("it must be a multiple of {}", kBlocks));
  const RotaryEmbedding rotary = read_rotary(config, s.attention().head_size);
  const auto [body, embedding, output] = read_token_tables(
      root, {"transformer", "wte", s.vocabulary, s.hidden, config.flag("tie_word_embeddings", false)});

  ProgramBuilder b;
  ValueId x = b.embed_tokens(embedding);
  for (int i = 0; i < s.layers; ++i) {
    // Attention and the feed-forward network run in parallel, on one norm.
    const Module layer = body["h"][i];
    const ValueId normed = b.norm(x, layer["ln_1"].layer_norm(s.hidden, s.epsilon));
    x = b.add(attend(b, normed, layer["attn"], s, rotary), x);
    x = b.add(feed_forward(b, normed, layer["mlp"], s), x);
  }
  x = b.norm(b.pick_rows(x), body["ln_f"].layer_norm(s.hidden, s.epsilon));
  const ValueId logits = b.linear(x, {output, root["lm_head"].bias(s.vocabulary)});
  return b.finish(logits, {.max_context = s.context, .fits_f16 = true});
}

}  // namespace unspool
