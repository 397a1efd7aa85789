#include "models/families.h"
#include "models/llama.h"

namespace unspool {
namespace {

/// Published configs set sliding_window and switch it off. One that is on is harmless if it spans the context.
void check_full_attention(const Config& config, int context) {
  bool has_sliding_layer = false;
  for (const std::string& type : config.texts("layer_types")) {
    if (type == "sliding_attention") {
      has_sliding_layer = true;
    } else if (type != "full_attention") {
      config.reject("layer_types", "only full_attention is implemented");
    }
  }
  const bool has_window = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  if (has_window && config.count("sliding_window", 4096) >= context) return;
  if (has_sliding_layer) config.reject("layer_types", "sliding_window attention is not implemented");
  if (has_window && !config.has("layer_types") && config.count("max_window_layers", 28) < read_llama_layers(config)) {
    config.reject("use_sliding_window", "sliding_window attention is not implemented");
  }
}

}  // namespace

/// Llama, with biases on queries, keys and values that no key of the config announces.
Program build_qwen2(const Config& config, const Module& root) {
  Program program = build_llama_variant(
      config, root, {.qkv_bias = true, .vocabulary = 151936, .ffn = 22016, .context = 32768, .kv_heads = 32});
  check_full_attention(config, program.max_context);
  return program;
}

}  // namespace unspool
