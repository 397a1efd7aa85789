#include "models/families/experts/deepseek_v3.h"

#include "base/fail.h"
#include "models/families.h"
#include "models/layers/experts.h"
#include "models/layers/latent_attention.h"
#include "models/settings.h"

namespace unspool {
namespace {

/// Null switches these off.
bool is_switched_on(const Config& config, std::string_view key) { return config.flag(key, !config.is_null(key)); }

LatentSettings read_latent_settings(const Config& config, LlamaSettings& s, const DeepseekDefaults& defaults) {
  const int heads = config.size("num_attention_heads", defaults.heads);
  if (config.size("num_key_value_heads", heads) < heads) {
    config.reject("num_key_value_heads", fmt::format("the latent expands to all {} heads", heads));
  }
  const int rotated = read_head_size(config, "qk_rope_head_dim", 64, heads);
  if (rotated % 2 != 0) config.reject("qk_rope_head_dim", "it must be even");
  if (config.size("head_dim", rotated) != rotated) config.reject("head_dim", "it must be qk_rope_head_dim");
  const Rope rope = read_rope(config, rotated, s.context);
  s.context = rope.context;
  using Pairing = op::Rotary::Pairing;
  const int plain = read_head_size(config, "qk_nope_head_dim", defaults.plain_size, heads);
  return {.hidden = s.hidden,
          .heads = heads,
          .query_rank = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", defaults.query_rank),
          .latent_size = read_head_size(config, "kv_lora_rank", 512, heads),
          .plain_size = plain,
          .value_size = read_head_size(config, "v_head_dim", defaults.value_size, heads),
          .rotary = {rotated, is_switched_on(config, "rope_interleave") ? Pairing::kAdjacent : Pairing::kHalves,
                     rope.rotation},
          .scale = usual_attention_scale(plain + rotated) * read_rope_score_factor(config),
          .bias = config.flag("attention_bias", false)};
}

Routing read_grouped_routing(const Config& config, const DeepseekDefaults& defaults) {
  require_text(config, "scoring_func", "sigmoid");
  require_text(config, "topk_method", "noaux_tc");
  if (config.size("moe_layer_freq", 1) != 1) config.reject("moe_layer_freq", "only 1 is implemented");
  Routing r = read_routing(config, {key_or_alias(config, "n_routed_experts", "num_local_experts"), defaults.experts},
                           {"num_experts_per_tok", defaults.chosen});
  r.scores = Routing::Scores::kSigmoid;
  r.renormalise = is_switched_on(config, "norm_topk_prob");
  r.scale = static_cast<float>(config.number("routed_scaling_factor", defaults.routed_scale));
  r.groups = config.size("n_group", defaults.groups);
  r.chosen_groups = config.size("topk_group", defaults.chosen_groups);
  if (r.experts % r.groups != 0 || r.experts / r.groups < 2) {
    config.reject("n_group", fmt::format("it must divide the {} experts into groups of at least 2", r.experts));
  }
  if (r.chosen_groups > r.groups || r.chosen_groups * (r.experts / r.groups) < r.chosen) {
    config.reject("topk_group", fmt::format("there are {} groups, and a token needs {} experts", r.groups, r.chosen));
  }
  return r;
}

}  // namespace

Program build_deepseek_variant(const Config& config, const Module& root, LlamaSettings s,
                               const DeepseekDefaults& defaults, const std::vector<bool>& is_sparse) {
  const LatentSettings latent = read_latent_settings(config, s, defaults);
  const Routing routing = read_grouped_routing(config, defaults);
  const int width = config.size("moe_intermediate_size", defaults.expert_width);
  const int shared = config.count("n_shared_experts", 1);
  if (shared > kMaxDimension / width)
    config.reject("n_shared_experts", fmt::format("the limit is {}", kMaxDimension / width));

  const auto attention = [&](ProgramBuilder& b, ValueId x, const Module& layer, int /*index*/) {
    return attend_to_latents(b, x, layer["self_attn"], latent);
  };
  const auto mlp = [&](ProgramBuilder& b, ValueId x, const Module& layer, int index) {
    if (!is_sparse[index]) return feed_forward(b, x, llama_mlp(layer, s));
    const Module moe = layer["mlp"];
    MixtureBlock block{moe["gate"].linear({routing.experts, s.hidden}),
                       routing,
                       {s.activation},
                       read_experts(moe["experts"], {routing.experts, s.hidden, width})};
    block.routing.choice_bias =
        moe["gate"].tensor({"e_score_correction_bias", {routing.experts}, TensorRequest::Use::kBias, /*scale=*/0.1F});
    if (shared > 0) block.shared = read_gated_mlp(moe["shared_experts"], {shared * width, s.hidden}, s.activation);
    return mix_experts(b, x, std::move(block));
  };
  return build_llama_variant(root, s, {attention, mlp});
}

Program build_deepseek_v3(const Config& config, const Module& root) {
  const LlamaSettings s =
      read_llama_sizes(config, {.vocabulary = 129280, .context = 4096, .layers = 61, .hidden = 7168, .ffn = 18432});
  std::vector<bool> is_sparse(s.layers);
  for (int i = config.count("first_k_dense_replace", 3); i < s.layers; ++i) is_sparse[i] = true;
  return build_deepseek_variant(config, root, s, {}, is_sparse);
}

}  // namespace unspool
