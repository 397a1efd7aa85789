#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/sliding_window.h"

namespace unspool {

/// Llama, with a sliding window.
Program build_mistral(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(config, {.context = 131072, .ffn = 14336, .kv_heads = 8});
  s.windows = read_layer_windows(config, s.layers, read_window(config, 4096), /*first_sliding=*/0);
  return build_llama_variant(root, s);
}

}  // namespace unspool
