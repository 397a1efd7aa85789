#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

namespace unspool {

/// Llama, with a norm of each query head and each key head.
Program build_qwen3(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(
      config, {.vocabulary = 151936, .context = 32768, .ffn = 22016, .kv_heads = 32, .head_size = 128});
  s.qkv_bias = s.output_bias = config.flag("attention_bias", false);
  s.head_norms = true;
  s.windows = read_qwen_windows(config, s.layers);
  return build_llama_variant(root, s);
}

}  // namespace unspool
