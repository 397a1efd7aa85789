#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

namespace unspool {

/// Llama, with biases on queries, keys and values that no key of the config announces.
Program build_qwen2(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(config, {.vocabulary = 151936, .context = 32768, .ffn = 22016, .kv_heads = 32});
  s.qkv_bias = true;
  s.windows = read_qwen_windows(config, s.layers);
  return build_llama_variant(root, s);
}

}  // namespace unspool
