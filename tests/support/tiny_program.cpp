#include "support/tiny_program.h"

#include "support/edited_codes.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/model.h"

namespace unspool::test {
namespace {

using Use = TensorRequest::Use;

bool is_one_of(const TinyModel& model, std::initializer_list<std::string_view> families) {
  return std::ranges::count(families, model.family) > 0;
}

bool has_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

/// Keeps the first columns of the residual stream for the token's class: the embedding sets one of them, no layer
/// writes to them, and a router reads little else. Its logits are then one column of its weight times a positive
/// number.
class SteadyRouters {
 public:
  explicit SteadyRouters(const Config& config)
      : classes_(std::clamp(config.size("hidden_size") / 4, 1, 16)),
        mark_(config.text("model_type").starts_with("gemma") ? 4 / std::sqrt(config.size("hidden_size")) : 4) {}

  int rows_kept_zero(const TensorRequest& request) const {
    return has_any(request.name,
                   {".o_proj.", ".out_proj.", ".down_proj", ".w2.", ".output_linear.", ".per_layer_projection."})
               ? classes_
               : 0;
  }

  void adjust(const TensorRequest& request, const Weight::Layout& layout, std::vector<float>& values) const {
    const bool is_transposed = request.use == Use::kTransposedMatrix;
    const bool is_router = has_any(request.name, {"mlp.gate.", "moe.gate.", ".router."}) && request.use != Use::kGain;
    const bool is_table = request.name.ends_with("embed_tokens.weight");
    const int kept_zero = rows_kept_zero(request);
    const float gap = 1.5F / static_cast<float>(layout.rows);
    const std::vector<float> drawn = values;
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const std::int64_t row = i / layout.columns;
      const std::int64_t column = i % layout.columns;
      if ((is_transposed ? column : row) < kept_zero) values[i] = 0;
      if (is_table && column < classes_) values[i] = row % classes_ == column ? static_cast<float>(mark_) : 0;
      if (!is_router) continue;
      values[i] *= gap / 20;
      if (request.use != Use::kMatrix || column >= classes_) continue;
      // The value's rank in its column.
      values[i] = 0;
      for (std::int64_t other = column; other < std::ssize(drawn); other += layout.columns) {
        if (std::pair(drawn[other], other) <= std::pair(drawn[i], i)) values[i] += gap;
      }
    }
  }

 private:
  int classes_;
  double mark_;
};

/// Stored values, unlike RandomTensors', so that no back end may substitute its own.
class SeededTensors final : public TensorSource {
 public:
  SeededTensors(const TinyModel& model, std::optional<SteadyRouters> steady) : model_(model), steady_(steady) {}

  /// Marian's positions would otherwise be computed in f32, whatever the format of the rest.
  bool contains(const std::string& name) const override {
    return name == "final_logits_bias" || name.ends_with("embed_positions.weight");
  }

  bool is_packed(const std::string& name) const override {
    return model_.mxfp4 && model_.family == "gpt_oss" && has_any(name, {".experts."});
  }

  Weight get(const TensorRequest& request) const override {
    if (request.use == Use::kMatrix && is_packed(request.name)) return get_mxfp4(request);
    const Weight::Layout layout = request.layout(model_.dtype);
    std::vector<float> values = Weight::random(layout, fill_for(request)).to_floats();
    for (float& value : values) value *= request.scale;
    if (steady_) steady_->adjust(request, layout, values);
    const bool is_token_table = request.name.ends_with("wte.weight") || request.name.ends_with("embed_tokens.weight") ||
                                request.name.ends_with("shared.weight");
    if (is_token_table && model_.poisoned_token) {
      std::fill_n(values.begin() + *model_.poisoned_token * layout.columns, layout.columns,
                  std::numeric_limits<float>::quiet_NaN());
    }
    return Weight::from_values(layout, values);
  }

 private:
  Weight get_mxfp4(const TensorRequest& request) const {
    const Weight::Layout layout = request.layout(model_.dtype);
    const Weight all = Weight::random(layout, fill_for(request), {quant::FormatId::kMxfp4});
    return edit_codes(all, [&](std::int64_t row, const quant::CodeRow& codes) {
      if (steady_ && row < steady_->rows_kept_zero(request)) std::fill_n(codes.codes, layout.columns, 0);
    });
  }

  RandomFill fill_for(const TensorRequest& request) const {
    const std::uint64_t seed = std::hash<std::string>{}(request.name + std::to_string(model_.seed));
    // Heads that remember from a few tokens to a hundred.
    if (request.name.ends_with("A_log")) return {seed, -2.5F, 2};
    if (request.name.ends_with("sinks")) return {seed, 1, 1};
    if (request.use == Use::kGain) return {seed, 1, 0.5F};
    if (request.use == Use::kBias) return {seed, 0, 0.5F};
    float deviation = request.use == Use::kEmbedding ? 2 : 1.25F;
    // T5 does not scale its scores.
    if (request.name.ends_with("Attention.q.weight")) deviation /= std::sqrt(static_cast<float>(model_.head_size));
    return {seed, 0, deviation * std::sqrt(3 / static_cast<float>(request.inputs()))};
  }

  const TinyModel& model_;
  std::optional<SteadyRouters> steady_;
};

bool is_newer(const TinyModel& model) { return std::ranges::count(kNewerFamilies, model.family) > 0; }

std::string sizes_of(const TinyModel& model) {
  if (model.family == "t5") {
    return fmt::format(R"("num_layers": {}, "d_model": {}, "num_heads": {}, "d_kv": {}, "d_ff": {})", model.layers,
                       model.hidden, model.heads, model.head_size, model.ffn);
  }
  if (is_one_of(model, {"bart", "marian"})) {
    return fmt::format(R"("encoder_layers": {0}, "decoder_layers": {0}, "d_model": {1}, "encoder_attention_heads": {2},
                          "decoder_attention_heads": {2}, "encoder_ffn_dim": {3}, "decoder_ffn_dim": {3},
                          "max_position_embeddings": {4})",
                       model.layers, model.heads * model.head_size, model.heads, model.ffn, model.context);
  }
  if (is_newer(model) || is_one_of(model, {"llama", "qwen2", "mistral", "qwen3"})) {
    return fmt::format(R"("num_hidden_layers": {}, "hidden_size": {}, "num_attention_heads": {},
                          "num_key_value_heads": {}, "head_dim": {}, "intermediate_size": {},
                          "max_position_embeddings": {})",
                       model.layers, model.hidden, model.heads, model.kv_heads, model.head_size, model.ffn,
                       model.context);
  }
  const int heads = model.family == "codegen" ? round_up(model.heads, 4) : model.heads;
  return fmt::format(R"("n_layer": {}, "n_embd": {}, "n_head": {}, "n_inner": {}, "n_positions": {}, "rotary_dim": {})",
                     model.layers, heads * model.head_size, heads, model.ffn, model.context,
                     round_up(model.head_size / 2, 2));
}

/// The last layer is full, and every second one before it.
Json alternating_layers(const TinyModel& model, const char* kind) {
  Json types;
  for (int left = model.layers; left > 0; --left) types.push_back(left % 2 == 0 ? kind : "full_attention");
  return types;
}

void add_family_settings(const TinyModel& model, Json& config) {
  const auto add = [&](const char* members) { config.update(Json::parse(fmt::format("{{{}}}", members))); };
  const double rotated_share = model.head_size % 16 == 0 ? 0.5 : 1;
  if (is_one_of(model, {"granitemoe", "mixtral", "gpt_oss", "glm4_moe_lite", "deepseek_v3"})) {
    config[is_one_of(model, {"glm4_moe_lite", "deepseek_v3"}) ? "n_routed_experts" : "num_local_experts"] =
        model.experts;
  } else if (is_one_of(model, {"qwen3_moe", "qwen3_5_moe", "qwen3_next", "gemma4"})) {
    config["num_experts"] = model.experts;
  }
  config["num_experts_per_tok"] = config["top_k_experts"] = 2;
  config["moe_intermediate_size"] = config["shared_expert_intermediate_size"] = model.ffn;
  if (is_one_of(model, {"qwen3_5", "qwen3_5_moe", "gemma3", "gemma4"})) config["model_type"] = model.family + "_text";
  if (is_one_of(model, {"gpt_oss", "gemma3", "gemma4"})) {
    config["sliding_window"] = 9;
    config["layer_types"] = alternating_layers(model, "sliding_attention");
  }

  if (model.family.starts_with("granite")) {
    add(R"("embedding_multiplier": 1.5, "residual_multiplier": 0.7, "logits_scaling": 1.125)");
    config["attention_multiplier"] = 0.9 / std::sqrt(model.head_size);
  } else if (is_one_of(model, {"qwen3_5", "qwen3_5_moe", "qwen3_next"})) {
    add(R"("linear_num_key_heads": 2, "linear_num_value_heads": 6,
           "linear_key_head_dim": 16, "linear_value_head_dim": 24)");
    config["layer_types"] = alternating_layers(model, "linear_attention");
    config["partial_rotary_factor"] = rotated_share;
  } else if (model.family == "gpt_oss") {
    add(R"("swiglu_limit": 2, "rope_parameters": {"rope_type": "yarn", "factor": 2, "truncate": false})");
    config["rope_parameters"]["original_max_position_embeddings"] = std::max(model.context / 2, 1);
    if (model.mxfp4) {
      add(R"("quantization_config": {"quant_method": "mxfp4"})");
      config["hidden_size"] = round_up(model.hidden, 32);
      config["intermediate_size"] = round_up(model.ffn, 32);
    }
  } else if (model.family == "gemma3") {
    config["query_pre_attn_scalar"] = model.head_size + 1;
  } else if (model.family == "gemma4") {
    add(R"("enable_moe_block": true, "attention_k_eq_v": true, "num_global_key_value_heads": 1,
           "hidden_size_per_layer_input": 0, "final_logit_softcapping": 12)");
    config["global_head_dim"] = 2 * model.head_size;
    config["vocab_size_per_layer_input"] = model.vocabulary;
  } else if (model.family == "phi3") {
    config["partial_rotary_factor"] = rotated_share;
    if (model.short_context == 0) return;
    config["original_max_position_embeddings"] = model.short_context;
    Json& rope = config["rope_parameters"] = {{"rope_type", "longrope"}};
    for (int pair = 0; pair < model.head_size * rotated_share / 2; ++pair) {
      rope["short_factor"].push_back(1 + 0.1 * pair);
      rope["long_factor"].push_back(2 + pair);
    }
  } else if (is_one_of(model, {"glm4_moe_lite", "deepseek_v3"})) {
    config.erase("head_dim");
    config.erase("num_key_value_heads");
    add(R"("kv_lora_rank": 24, "qk_rope_head_dim": 8, "q_lora_rank": 20)");
    config["qk_nope_head_dim"] = model.head_size;
    config["v_head_dim"] = model.head_size + 8;
    if (model.family == "deepseek_v3") add(R"("first_k_dense_replace": 1, "n_group": 3, "topk_group": 2)");
  }
}

}  // namespace

Program tiny_program(const TinyModel& model) {
  const bool tied = !model.poisoned_token && model.tied.value_or(is_one_of(model, {"gpt2", "qwen2", "bart", "marian"}));
  Json settings = Json::parse(fmt::format(R"({{"model_type": "{}", "vocab_size": {}, "tie_word_embeddings": {}, {}}})",
                                          model.family, model.vocabulary, tied, sizes_of(model)));
  if (is_newer(model)) add_family_settings(model, settings);
  settings.update(Json::parse("{" + model.extra_config + "}"));
  const Config config = Config::parse(settings.dump(), "tiny config");

  const bool has_experts =
      (config.has("num_experts") || config.has("num_local_experts") || config.has("n_routed_experts")) &&
      config.flag("enable_moe_block", true);
  const bool is_steady = has_experts && model.steady_routers;
  return build_program(config, SeededTensors(model, is_steady ? std::optional(SteadyRouters(config)) : std::nullopt));
}

}  // namespace unspool::test
