#include "models/families.h"
#include "models/families/gpt2.h"

namespace unspool {
namespace {

Gpt2Layer read_bigcode_layer(const Config& config, const Module& layer, int /*index*/, const GptSettings& s) {
  const bool multi_query = config.flag("multi_query", true);
  AttentionShape shape = s.attention();
  if (multi_query) shape.kv_heads = 1;
  if (!config.flag("scale_attn_weights", true)) shape.scale = 1;

  const Projection fused =
      layer["attn"]["c_attn"].linear({s.hidden + 2 * shape.kv_heads * shape.head_size, s.hidden, true});
  const Qkv qkv = multi_query ? split_in_order(fused, shape) : split_by_group(fused, shape.heads);
  return {AttentionBlock{qkv, layer["attn"]["c_proj"].linear({s.hidden, s.hidden, true}), shape},
          read_plain_mlp(layer["mlp"], {"c_fc", "c_proj"}, {s.ffn, s.hidden, true}, s.activation)};
}

}  // namespace

/// GPT-2 with ordinary linear layers, and usually one key head.
Program build_gpt_bigcode(const Config& config, const Module& root) {
  return build_gpt2_variant(config, root, {read_bigcode_layer});
}

}  // namespace unspool
