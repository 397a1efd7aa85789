#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/experts.h"
#include "models/layers/sliding_window.h"
#include "models/settings.h"

namespace unspool {

/// Qwen3, with experts in some or all of its layers.
Program build_qwen3_moe(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(
      config, {.vocabulary = 151936, .context = 32768, .layers = 24, .hidden = 2048, .ffn = 6144, .kv_heads = 4});
  s.qkv_bias = s.output_bias = config.flag("attention_bias", false);
  s.head_norms = true;
  s.windows.assign(s.layers, config.flag("use_sliding_window", false) ? read_window(config, 4096) : 0);
  QwenMixture mixture{
      read_routing(config, {key_or_alias(config, "num_experts", "num_local_experts"), 128}, {"num_experts_per_tok", 8}),
      config.size("moe_intermediate_size", 768)};
  mixture.routing.renormalise = config.flag("norm_topk_prob", false);
  const std::vector<bool> is_sparse = read_sparse_layers(config, s.layers);
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    return is_sparse[index] ? mix_experts(b, x, mixture.read(layer["mlp"], s.hidden, s.activation))
                            : feed_forward(b, x, llama_mlp(layer, s));
  };
  return build_llama_variant(root, s, {.mlp = mlp});
}

}  // namespace unspool
