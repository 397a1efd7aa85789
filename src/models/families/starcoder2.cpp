#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

namespace unspool {

/// Llama's attention with a sliding window, and GPT-2's norms and feed-forward network.
Program build_starcoder2(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(config, {.vocabulary = 49152,
                                                 .context = 4096,
                                                 .layers = 30,
                                                 .hidden = 3072,
                                                 .ffn = 12288,
                                                 .heads = 24,
                                                 .kv_heads = 2,
                                                 .activation = "gelu_pytorch_tanh",
                                                 .tied = true});
  s.qkv_bias = s.output_bias = s.mlp_bias = config.flag("use_bias", true);
  s.norm = op::Norm::Kind::kLayer;
  s.epsilon = static_cast<float>(config.number("norm_epsilon", 1e-5));
  s.gated = false;
  s.windows.assign(s.layers, read_window(config, 0));
  return build_llama_variant(root, s);
}

}  // namespace unspool
