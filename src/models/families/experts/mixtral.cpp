#include "models/families.h"
#include "models/families/llama.h"
#include "models/layers/experts.h"
#include "models/layers/sliding_window.h"
#include "models/settings.h"

namespace unspool {

/// Mistral, with experts.
Program build_mixtral(const Config& config, const Module& root) {
  LlamaSettings s = read_llama_settings(
      config, {.context = 131072, .ffn = 14336, .kv_heads = 8, .epsilon = 1e-5, .rope = {.theta = 1e6}});
  s.windows.assign(s.layers, read_window(config, 0));
  const Routing routing =
      read_routing(config, {key_or_alias(config, "num_local_experts", "num_experts"), 8}, {"num_experts_per_tok", 2});
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
    const Module moe = layer[layer["mlp.gate"].has_weight() ? "mlp" : "block_sparse_moe"];
    const Experts experts = read_experts(moe["experts"], {routing.experts, s.hidden, s.ffn}, {"w1", "w3", "w2"});
    return mix_experts(b, x, {moe["gate"].linear({routing.experts, s.hidden}), routing, {s.activation}, experts});
  };
  return build_llama_variant(root, s, {.mlp = mlp});
}

}  // namespace unspool
