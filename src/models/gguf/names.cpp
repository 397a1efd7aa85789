#include "models/gguf/names.h"

#include <array>
#include <charconv>
#include <span>

namespace unspool::gguf {
namespace {

/// A module, whose weight and bias keep those endings, or else one tensor.
struct Renaming {
  std::string_view from;
  std::string_view to;
  Change change = Change::kNone;
  std::string_view fused{};
  Part part = Part::kFirst;
};

constexpr auto kModelNames = std::to_array<Renaming>({
    {"embed_tokens", "token_embd"},
    {"embed_in", "token_embd"},
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"norm", "output_norm", Change::kNorm},
    {"ln_f", "output_norm"},
    {"final_layer_norm", "output_norm"},
    {"lm_head", "output"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
});

constexpr auto kLayerNames = std::to_array<Renaming>({
    {"input_layernorm", "attn_norm", Change::kNorm},
    {"post_attention_layernorm", "post_attention_norm", Change::kNorm},
    {"pre_feedforward_layernorm", "ffn_norm", Change::kNorm},
    {"post_feedforward_layernorm", "post_ffw_norm", Change::kNorm},

    {"self_attn.q_proj", "attn_q", Change::kQueryOrKey, "attn_qkv", Part::kFirst},
    {"self_attn.k_proj", "attn_k", Change::kQueryOrKey, "attn_qkv", Part::kBeforeLast},
    {"self_attn.v_proj", "attn_v", Change::kNone, "attn_qkv", Part::kLast},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm", Change::kNorm},
    {"self_attn.k_norm", "attn_k_norm", Change::kNorm},
    {"self_attn.sinks", "attn_sinks.weight"},

    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},

    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.router", "ffn_gate_inp"},
    {"block_sparse_moe.router", "ffn_gate_inp"},
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},

    // Latent attention.
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_layernorm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
    {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
    {"self_attn.kv_b_proj", "attn_kv_b"},
    {"self_attn.k_b_proj", "attn_k_b"},
    {"self_attn.v_b_proj", "attn_v_b"},

    // Delta nets.
    {"linear_attn.in_proj_qkv", "attn_qkv", Change::kChannelRows, "attn_qkv_gate", Part::kFirst},
    {"linear_attn.in_proj_z", "attn_gate", Change::kValueRows, "attn_qkv_gate", Part::kLast},
    {"linear_attn.in_proj_b", "ssm_beta", Change::kValueRows, "ssm_beta_alpha", Part::kFirst},
    {"linear_attn.in_proj_a", "ssm_alpha", Change::kValueRows, "ssm_beta_alpha", Part::kLast},
    {"linear_attn.in_proj_qkvz", "ssm_in"},
    {"linear_attn.in_proj_ba", "ssm_ba"},
    {"linear_attn.conv1d", "ssm_conv1d", Change::kChannelRows},
    {"linear_attn.A_log", "ssm_a", Change::kDecay},
    {"linear_attn.dt_bias", "ssm_dt.bias", Change::kValueRows, "ssm_dt"},  // The second name is Ollama's.
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out", Change::kValueColumns},

    // Gemma 4.
    {"layer_scalar", "layer_output_scale.weight", Change::kOptionalGain},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale", Change::kOptionalGain},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},

    // GPT-2, StarCoder and GPT-NeoX.
    {"ln_1", "attn_norm"},
    {"ln_2", "ffn_norm"},
    {"attn.c_attn", "attn_qkv", Change::kFusedQkv},
    {"attn.c_proj", "attn_output"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
    {"attention.query_key_value", "attn_qkv", Change::kFusedQkv},
    {"attention.dense", "attn_output"},
    {"mlp.dense_h_to_4h", "ffn_up"},
    {"mlp.dense_4h_to_h", "ffn_down"},
});

constexpr auto kExpertNames = std::to_array<Renaming>({
    {"gate_proj", "ffn_gate_exps", Change::kNone, "ffn_gate_up_exps", Part::kFirst},
    {"up_proj", "ffn_up_exps", Change::kNone, "ffn_gate_up_exps", Part::kLast},
    {"down_proj", "ffn_down_exps"},
    {"w1", "ffn_gate_exps", Change::kNone, "ffn_gate_up_exps", Part::kFirst},
    {"w3", "ffn_up_exps", Change::kNone, "ffn_gate_up_exps", Part::kLast},
    {"w2", "ffn_down_exps"},
});

/// Takes "LIST.N." off the start of a name.
std::optional<int> take_index(std::string_view& name, std::initializer_list<std::string_view> lists) {
  for (const std::string_view list : lists) {
    if (!name.starts_with(list)) continue;
    int index = 0;
    const char* end = name.data() + name.size();
    const auto [next, error] = std::from_chars(name.data() + list.size(), end, index);
    if (error != std::errc() || next == end) continue;
    name = {next + 1, end};
    return index;
  }
  return std::nullopt;
}

std::optional<Place> rename_by(std::span<const Renaming> table, std::string_view name, const std::string& prefix) {
  for (const Renaming& row : table) {
    if (!name.starts_with(row.from)) continue;
    const std::string_view ending = name.substr(row.from.size());
    if (!ending.empty() && ending != ".weight" && ending != ".bias") continue;
    const auto in_full = [&](std::string_view stem) { return prefix + std::string(stem) + std::string(ending); };
    return Place{in_full(row.to), row.change, row.fused.empty() ? "" : in_full(row.fused), row.part};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Place> place_of(std::string_view name, const Conversion& conversion) {
  const std::optional<int> layer = take_index(name, {"layers.", "h."});
  if (!layer) return rename_by(kModelNames, name, "");
  const std::string prefix = "blk." + std::to_string(*layer) + ".";
  if (const std::optional<int> expert = take_index(name, {"mlp.experts.", "block_sparse_moe.experts.", "experts."})) {
    std::optional<Place> place = rename_by(kExpertNames, name, prefix);
    if (place) place->expert = expert;
    return place;
  }
  if (!conversion.has_post_attention_norm) {
    constexpr std::array kFfnNorm = {Renaming{"post_attention_layernorm", "ffn_norm"}};
    if (std::optional<Place> place = rename_by(kFfnNorm, name, prefix)) return place;
  }
  return rename_by(kLayerNames, name, prefix);
}

}  // namespace unspool::gguf
