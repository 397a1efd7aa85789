#include "models/families.h"
#include "models/families/granite.h"
#include "models/layers/experts.h"

namespace unspool {

/// Granite, with experts. It is published under other names than transformers' modules have.
Program build_granitemoe(const Config& config, const Module& root) {
  const LlamaSettings s = read_granite_settings(config);
  const Routing routing = read_routing(config, {"num_local_experts", 8}, {"num_experts_per_tok", 2});
  const ExpertShape shape{routing.experts, s.hidden, s.ffn};
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
    const Module moe = layer["block_sparse_moe"];
    const Module router = moe["router"].has_weight() ? moe["router"] : moe["router.layer"];
    const bool has_experts = moe["experts"].has("gate_up_proj") || moe["experts.gate_up_proj"].has_weight() ||
                             moe["experts.0.gate_proj"].has_weight();
    const Experts experts = has_experts
                                ? read_experts(moe["experts"], shape)
                                : read_stacked_experts(moe, shape, "input_linear.weight", "output_linear.weight");
    return mix_experts(b, x, {router.linear({routing.experts, s.hidden}), routing, {s.activation}, experts});
  };
  return build_llama_variant(root, s, {.mlp = mlp});
}

}  // namespace unspool
