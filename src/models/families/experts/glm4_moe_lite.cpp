#include "base/fail.h"
#include "models/families.h"
#include "models/families/experts/deepseek_v3.h"

namespace unspool {

/// DeepSeek-V3 with other sizes, and a list of the layers that have experts.
Program build_glm4_moe_lite(const Config& config, const Module& root) {
  const LlamaSettings s = read_llama_sizes(
      config, {.vocabulary = 154880, .context = 202752, .layers = 47, .hidden = 2048, .ffn = 10240, .epsilon = 1e-5});
  std::vector<bool> is_sparse(s.layers, true);
  is_sparse.front() = false;
  if (config.has("mlp_layer_types")) {
    const std::vector<std::string> types = config.texts("mlp_layer_types");
    if (std::ssize(types) != s.layers)
      config.reject("mlp_layer_types", fmt::format("the model has {} layers", s.layers));
    for (int i = 0; i < s.layers; ++i) {
      is_sparse[i] = types[i] == "sparse";
      if (!is_sparse[i] && types[i] != "dense")
        config.reject("mlp_layer_types", "only dense and sparse are implemented");
    }
  }
  const DeepseekDefaults defaults{.heads = 20,
                                  .query_rank = 768,
                                  .plain_size = 192,
                                  .value_size = 256,
                                  .experts = 64,
                                  .chosen = 4,
                                  .groups = 1,
                                  .chosen_groups = 1,
                                  .expert_width = 1536,
                                  .routed_scale = 1.8};
  return build_deepseek_variant(config, root, s, defaults, is_sparse);
}

}  // namespace unspool
