#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

namespace unspool {

/// Llama with fused projections, a rotation that may be partial, and longrope.
Program build_phi3(const Config& config, const Module& root) {
  // This default wins even over a value among the RoPE settings.
  const Config trained_context = Config::parse(R"({"original_max_position_embeddings": 4096})", "phi3");
  LlamaSettings s =
      read_llama_settings(config.with_defaults(trained_context), {.vocabulary = 32064,
                                                                  .context = 4096,
                                                                  .hidden = 3072,
                                                                  .ffn = 8192,
                                                                  .epsilon = 1e-5,
                                                                  .rope = {.share = 1, .is_longrope = true}});
  s.windows.assign(s.layers, read_window(config, 0));
  const auto attention = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    const AttentionShape& shape = s.attention;
    const int outputs = (shape.heads + 2 * shape.kv_heads) * shape.head_size;
    return attend(b, x,
                  {split_in_order(layer["self_attn.qkv_proj"].linear({outputs, s.hidden}), shape),
                   layer["self_attn.o_proj"].linear({s.hidden, shape.heads * shape.head_size}),
                   shape,
                   s.rotary,
                   {s.window_of(index)}});
  };
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
    const Projection gate_up = layer["mlp.gate_up_proj"].linear({2 * s.ffn, s.hidden});
    return feed_forward(b, x,
                        {gate_up.slice_outputs(s.ffn, s.ffn), layer["mlp.down_proj"].linear({s.hidden, s.ffn}),
                         s.activation, gate_up.slice_outputs(0, s.ffn)});
  };
  return build_llama_variant(root, s, {attention, mlp});
}

}  // namespace unspool
