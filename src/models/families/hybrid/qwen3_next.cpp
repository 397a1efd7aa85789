#include "models/families.h"
#include "models/families/hybrid/qwen3_5.h"
#include "models/layers/experts.h"

namespace unspool {

/// As Qwen3.5 with experts, but with interleaved projections, and layers that may be dense.
Hybrid read_qwen3_next(const Config& config) {
  HybridSettings s =
      read_hybrid_settings(config, {.vocabulary = 151936, .layers = 48, .hidden = 2048, .ffn = 5632, .kv_heads = 2});
  s.delta_net.is_interleaved = true;
  QwenMixture mixture{read_routing(config, {"num_experts", 512}, {"num_experts_per_tok", 10}),
                      config.size("moe_intermediate_size", 512), config.size("shared_expert_intermediate_size", 512)};
  mixture.routing.renormalise = config.flag("norm_topk_prob", true);
  const std::vector<bool> is_sparse = read_sparse_layers(config, s.layers);
  return {s, [=](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
            return is_sparse[index] ? mix_experts(b, x, mixture.read(layer["mlp"], s.hidden, s.activation))
                                    : feed_forward(b, x, llama_mlp(layer, s));
          }};
}

Program build_qwen3_next(const Config& config, const Module& root) {
  return build_hybrid(root, read_qwen3_next(config));
}

}  // namespace unspool
