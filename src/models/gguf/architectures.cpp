// One function for each architecture. Where a file leaves a setting out, it has the value of the published models.

#include "models/gguf/architectures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "models/gguf/translation.h"
#include "models/settings.h"

namespace unspool::gguf {
namespace {

void translate_dense_width(Translation& t) { t.config["intermediate_size"] = t.keys.size("feed_forward_length"); }

/// Whole heads that rotate alike in all layers. Returns their size.
int translate_attention(Translation& t) {
  const int head_size = t.read_heads();
  t.expect_whole_rotation("rope.dimension_count", head_size);
  t.config["rope_parameters"] = t.read_rope();
  return head_size;
}

void translate_dense(Translation& t) {
  t.read_rms_epsilon();
  translate_attention(t);
  translate_dense_width(t);
}

/// Returns the size of a head.
int translate_llama_as(Translation& t, std::string_view family_with_experts) {
  t.read_rms_epsilon();
  t.conversion.interleaved_head_size = translate_attention(t);
  translate_dense_width(t);
  t.config["mlp_bias"] = t.has_tensor(0, "ffn_up.bias");
  if (t.keys.count("expert_count") > 0) {
    t.config["model_type"] = family_with_experts;
    t.read_experts("num_local_experts");
  }
  return t.conversion.interleaved_head_size;
}

void translate_llama(Translation& t) { translate_llama_as(t, "mixtral"); }

void translate_granite(Translation& t) {
  const int head_size = translate_llama_as(t, "granitemoe");
  t.keys.expect("rope.scaling.finetuned", 1, "that switches Granite's rotation off, which is not implemented");
  t.config["attention_multiplier"] = t.keys.positive("attention.scale", 1 / std::sqrt(head_size));
  t.config["embedding_multiplier"] = t.keys.positive("embedding_scale", 1);
  t.config["residual_multiplier"] = t.keys.positive("residual_scale", 1);
  t.config["logits_scaling"] = t.keys.positive("logit_scale", 1);
}

void translate_qwen_experts(Translation& t) {
  t.read_experts("num_experts");
  t.config["moe_intermediate_size"] = t.keys.size("expert_feed_forward_length");
  t.config["norm_topk_prob"] = t.keys.flag("norm_top_k_prob", true);
  for (int i = 0; i < t.layers; ++i) {
    if (!t.has_tensor(i, "ffn_down.weight")) continue;
    t.config["mlp_only_layers"].push_back(i);
    translate_dense_width(t);
  }
}

void translate_qwen3_moe(Translation& t) {
  t.read_rms_epsilon();
  translate_attention(t);
  translate_qwen_experts(t);
}

void translate_hybrid(Translation& t, bool has_reordered_heads) {
  t.read_rms_epsilon();
  t.config["rope_parameters"] = t.read_partial_rope(t.read_heads());
  t.conversion.has_offset_norms = t.conversion.has_post_attention_norm = true;
  t.config["full_attention_interval"] = t.keys.size("full_attention_interval", 4);
  if (t.keys.has("attention.recurrent_layers")) {
    t.set_layer_types(t.keys.for_each_layer("attention.recurrent_layers", t.layers), "linear_attention");
  }

  const int key_size = t.keys.size("ssm.state_size", {}, kMaxHeadSize);
  const int key_heads = t.keys.size("ssm.group_count", {}, kMaxDimension / key_size);
  const int value_heads = t.keys.size("ssm.time_step_rank");
  const int values = t.keys.size("ssm.inner_size");
  if (values % value_heads != 0) t.keys.reject("ssm.inner_size", fmt::format("there are {} value heads", value_heads));
  t.config.update({{"linear_key_head_dim", key_size},
                   {"linear_num_key_heads", key_heads},
                   {"linear_value_head_dim", values / value_heads},
                   {"linear_num_value_heads", value_heads},
                   {"linear_conv_kernel_dim", t.keys.size("ssm.conv_kernel")}});
  if (has_reordered_heads && t.keys.flag("ssm.v_head_reordered", true) && key_heads != value_heads) {
    t.conversion.key_heads = key_heads;
    t.conversion.value_heads = value_heads;
    t.conversion.key_channels = 2 * key_heads * key_size;
  }
}

void translate_qwen3_5(Translation& t) {
  translate_hybrid(t, /*has_reordered_heads=*/true);
  translate_dense_width(t);
}

template <bool kHasReorderedHeads>
void translate_hybrid_with_experts(Translation& t) {
  translate_hybrid(t, kHasReorderedHeads);
  translate_qwen_experts(t);
  t.config["shared_expert_intermediate_size"] = t.keys.size("expert_shared_feed_forward_length");
}

void translate_gemma(Translation& t) {
  t.config["rms_norm_eps"] = t.keys.positive("attention.layer_norm_rms_epsilon", 1e-6);
  t.conversion.has_post_attention_norm = true;
  t.config["rope_parameters"] = {{"full_attention", t.read_rope()},
                                 {"sliding_attention", {{"rope_theta", t.keys.positive("rope.freq_base_swa", 1e4)}}}};
  if (const double cap = t.keys.positive("final_logit_softcapping", 0); cap > 0) {
    t.config["final_logit_softcapping"] = cap;
  }
}

/// Ollama's files lack the scaling of the models above 1B, and give the 1B model a cap that it does not have.
void translate_ollama_gemma3(Translation& t) {
  constexpr int kLayersOf1B = 26;
  if (t.layers == kLayersOf1B) t.config.erase("final_logit_softcapping");
  Json& rope = t.config["rope_parameters"];
  if (t.layers > kLayersOf1B && !t.keys.has("rope.scaling.factor")) {
    rope["full_attention"] = {{"rope_type", "linear"}, {"factor", 8}};
  }
  rope["full_attention"]["rope_theta"] = t.keys.positive("rope.global.freq_base", 1e6);
  rope["sliding_attention"]["rope_theta"] = t.keys.positive("rope.local.freq_base", 1e4);
}

void translate_gemma3(Translation& t) {
  translate_gemma(t);
  if (!t.keys.has("rope.freq_base")) translate_ollama_gemma3(t);
  translate_dense_width(t);
  t.conversion.has_offset_norms = true;
  t.read_windows(6);
  const int head_size = t.read_heads();
  t.expect_whole_rotation("rope.dimension_count", head_size);
  // No key holds it. As in llama.cpp, the 27B model is known by its depth.
  t.config["query_pre_attn_scalar"] = t.layers == 62 ? t.hidden / t.heads : head_size;
}

void translate_gemma4_heads(Translation& t, const std::vector<int>& is_sliding) {
  const auto head_size = [&](const std::string& ending) {
    const int size = t.keys.size("attention.key_length" + ending, {}, kMaxHeadSize);
    t.keys.expect("attention.value_length" + ending, size, "values must be as long as keys");
    t.expect_whole_rotation("rope.dimension_count" + ending, size);
    return size;
  };
  const int full_size = head_size("");
  const int sliding_size = head_size("_swa");
  const std::vector<int> kv_heads = t.keys.for_each_layer("attention.head_count_kv", t.layers, t.heads);
  t.config["head_dim"] = sliding_size;
  t.config["num_key_value_heads"] = kv_heads.front();
  for (int i = 0; i < t.layers; ++i) {
    t.config["per_layer_config"][std::to_string(i)] = {{"head_dim", is_sliding[i] != 0 ? sliding_size : full_size},
                                                       {"num_key_value_heads", kv_heads[i]}};
  }
}

void translate_gemma4(Translation& t) {
  translate_gemma(t);
  const std::vector<int> is_sliding = t.read_windows(6);
  if (is_sliding.back() != 0) t.keys.reject("attention.sliding_window_pattern", "the last layer must be a full one");
  translate_gemma4_heads(t, is_sliding);

  const std::vector<int> widths = t.keys.for_each_layer("feed_forward_length", t.layers);
  t.config["intermediate_size"] = widths.front();
  t.config["use_double_wide_mlp"] = widths.back() != widths.front();
  const int shared = t.keys.count("attention.shared_kv_layers", 0, t.layers - 1);
  t.config["num_kv_shared_layers"] = shared;
  for (int i = 0; i < t.layers; ++i) {
    if (i >= t.layers - shared) {
      for (const char* name : {"attn_k.", "attn_v.", "attn_k_norm.", "attn_qkv."}) {
        t.conversion.unneeded.push_back(fmt::format("blk.{}.{}", i, name));
      }
    } else if (is_sliding[i] == 0) {
      t.config["attention_k_eq_v"] = !t.has_tensor(i, "attn_v.weight") && !t.has_tensor(i, "attn_qkv.weight");
    }
  }

  const int layer_input = t.keys.count("embedding_length_per_layer_input");
  t.config["hidden_size_per_layer_input"] = layer_input;
  if (layer_input > 0) t.config["vocab_size_per_layer_input"] = t.rows_of("per_layer_token_embd.weight");
  if (t.keys.count("expert_count") > 0) {
    t.config["enable_moe_block"] = true;
    t.read_experts("num_experts", "top_k_experts");
    t.config["moe_intermediate_size"] = t.keys.size("expert_feed_forward_length");
  }
}

void translate_gpt_oss(Translation& t) {
  t.read_rms_epsilon();
  translate_attention(t);
  t.config["rope_parameters"]["truncate"] = t.keys.flag("rope.scaling.yarn_truncate", false);
  t.read_windows(2);
  t.read_experts("num_local_experts");
  t.config["intermediate_size"] = t.keys.size("expert_feed_forward_length");
  t.conversion.has_post_attention_norm = true;
}

void translate_latent_attention(Translation& t) {
  // Newer files describe the latent as one head, and give the sizes of the real heads under other keys.
  const std::string ending = t.keys.has("attention.key_length_mla") ? "_mla" : "";
  for (const char* name : {"attention.head_count_kv", "attention.key_length", "attention.value_length"}) {
    t.keys.count(name);
  }
  const int key_size = t.keys.size("attention.key_length" + ending, {}, kMaxHeadSize);
  const int rotated = t.keys.size("rope.dimension_count", {}, key_size - 1);
  const int query_rank = t.keys.count("attention.q_lora_rank");
  Json rope = t.read_rope();
  if (const double tenth = t.keys.positive("rope.scaling.yarn_log_multiplier", 0); tenth > 0) {
    rope["mscale"] = rope["mscale_all_dim"] = tenth / 0.1F;
  }
  t.config.update({{"qk_rope_head_dim", rotated},
                   {"qk_nope_head_dim", key_size - rotated},
                   {"v_head_dim", t.keys.size("attention.value_length" + ending, {}, kMaxHeadSize)},
                   {"kv_lora_rank", t.keys.size("attention.kv_lora_rank")},
                   {"q_lora_rank", query_rank > 0 ? Json(query_rank) : Json()},
                   {"rope_parameters", rope}});
  for (int i = 0; i < t.layers; ++i) {
    if (t.has_tensor(i, "attn_k_b.weight")) t.conversion.unneeded.push_back(fmt::format("blk.{}.attn_kv_b.", i));
  }
}

void translate_deepseek(Translation& t) {
  t.read_rms_epsilon();
  translate_dense_width(t);
  translate_latent_attention(t);
  t.read_experts("n_routed_experts");
  // GLM's files do not name the function, and only sigmoids come with a bias.
  constexpr int kSigmoid = 2;
  const int gating = t.keys.count("expert_gating_func");
  if (gating == 0 ? !t.has_tensor(t.layers - 1, "exp_probs_b.bias") : gating != kSigmoid) {
    t.keys.reject("expert_gating_func", "only the sigmoid routers of DeepSeek-V3 and its kin (2) are implemented");
  }
  // The first files of DeepSeek-V3 and R1 lack their groups.
  const bool is_v3 = t.layers == 61 && t.conversion.experts == 256;
  const int groups = std::max(1, t.keys.count("expert_group_count", is_v3 ? 8 : 1));
  const int chosen_groups = t.keys.count("expert_group_used_count", is_v3 ? 4 : 1);
  t.config.update({{"first_k_dense_replace", t.keys.count("leading_dense_block_count")},
                   {"moe_intermediate_size", t.keys.size("expert_feed_forward_length")},
                   {"n_shared_experts", t.keys.count("expert_shared_count")},
                   {"routed_scaling_factor", t.keys.positive("expert_weights_scale", 1)},
                   {"norm_topk_prob", t.keys.flag("expert_weights_norm", false)},
                   {"n_group", groups},
                   {"topk_group", groups > 1 ? chosen_groups : 1}});
}

void translate_phi3(Translation& t) {
  t.read_rms_epsilon();
  translate_dense_width(t);
  Json rope = t.read_partial_rope(t.read_heads());
  if (t.has_tensor("rope_factors_long.weight")) {
    rope.update({{"rope_type", "longrope"},
                 {"long_factor", t.take_factors("rope_factors_long.weight")},
                 {"short_factor", t.take_factors("rope_factors_short.weight")},
                 {"attention_factor", t.keys.positive("rope.scaling.attn_factor", 1)}});
    t.config["original_max_position_embeddings"] = t.keys.size("rope.scaling.original_context_length", {}, kMaxContext);
  }
  t.config["rope_parameters"] = rope;
  const int window = t.keys.count("attention.sliding_window", 0, kMaxContext);
  if (window > 0) t.config["sliding_window"] = window;
}

void translate_starcoder2(Translation& t) {
  translate_attention(t);
  translate_dense_width(t);
  t.config["norm_epsilon"] = t.keys.positive("attention.layer_norm_epsilon");
  t.config["use_bias"] = t.has_tensor(0, "ffn_up.bias");
  const int window = t.keys.count("attention.sliding_window", 4096, kMaxContext);
  if (window > 0) t.config["sliding_window"] = window;
}

void translate_gpt2(Translation& t) {
  t.config["n_inner"] = t.keys.size("feed_forward_length");
  t.config["layer_norm_epsilon"] = t.keys.positive("attention.layer_norm_epsilon");
  t.keys.expect("attention.head_count_kv", t.heads, "each of this architecture's heads has keys of its own");
}

void translate_starcoder(Translation& t) {
  const bool is_multi_query = t.keys.size("attention.head_count_kv", t.heads) == 1;
  t.config["multi_query"] = is_multi_query;
  t.config["n_inner"] = t.keys.size("feed_forward_length");
  t.config["layer_norm_epsilon"] = t.keys.positive("attention.layer_norm_epsilon");
  if (!is_multi_query) t.conversion.regrouped_heads = t.heads;
}

void translate_gpt_neox(Translation& t) {
  translate_dense_width(t);
  t.keys.expect("attention.key_length", t.hidden / t.heads, "this architecture's heads divide the hidden size");
  t.config["rope_parameters"] = t.read_partial_rope(t.read_heads());
  t.config["layer_norm_eps"] = t.keys.positive("attention.layer_norm_epsilon");
  t.config["use_parallel_residual"] = t.keys.flag("use_parallel_residual", true);
  t.conversion.regrouped_heads = t.heads;
}

struct Architecture {
  std::string_view name;
  /// The family, unless the function chooses another.
  std::string_view model_type;
  void (*translate)(Translation& t);
};

constexpr std::array kArchitectures = {
    Architecture{"deepseek2", "deepseek_v3", translate_deepseek},
    Architecture{"gemma3", "gemma3_text", translate_gemma3},
    Architecture{"gemma4", "gemma4_text", translate_gemma4},
    Architecture{"gpt-oss", "gpt_oss", translate_gpt_oss},
    Architecture{"gpt2", "gpt2", translate_gpt2},
    Architecture{"gptneox", "gpt_neox", translate_gpt_neox},
    Architecture{"granite", "granite", translate_granite},
    Architecture{"granitemoe", "granite", translate_granite},
    Architecture{"llama", "llama", translate_llama},
    Architecture{"mistral3", "llama", translate_llama},
    Architecture{"phi3", "phi3", translate_phi3},
    Architecture{"qwen2", "qwen2", translate_dense},
    Architecture{"qwen3", "qwen3", translate_dense},
    Architecture{"qwen35", "qwen3_5_text", translate_qwen3_5},
    Architecture{"qwen35moe", "qwen3_5_moe_text", translate_hybrid_with_experts<true>},
    Architecture{"qwen3moe", "qwen3_moe", translate_qwen3_moe},
    Architecture{"qwen3next", "qwen3_next", translate_hybrid_with_experts<false>},
    Architecture{"starcoder", "gpt_bigcode", translate_starcoder},
    Architecture{"starcoder2", "starcoder2", translate_starcoder2},
};

const Architecture& architecture_of(const GgufFile& file) {
  if (file.text("general.type").value_or("model") != "model") file.reject("general.type", "a language model is needed");
  const std::string_view name = file.text("general.architecture").value_or("");
  std::string supported;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    supported.append(supported.empty() ? "" : ", ").append(architecture.name);
  }
  file.reject("general.architecture", "the supported architectures are " + supported);
}

}  // namespace

void check_architecture(const GgufFile& file) { architecture_of(file); }

Description describe(const GgufFile& file) {
  const Architecture& architecture = architecture_of(file);
  Translation t(file, architecture.name);
  t.config["model_type"] = architecture.model_type;
  architecture.translate(t);
  t.keys.check_all_read();
  return {Config::parse(t.config.dump(), file.origin()), std::move(t.conversion)};
}

}  // namespace unspool::gguf
