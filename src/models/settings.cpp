#include "models/settings.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/fail.h"

namespace unspool {
namespace {

constexpr auto kActivations = std::to_array<std::pair<std::string_view, Activation>>({
    {"gelu", Activation::kGelu},
    {"gelu_python", Activation::kGelu},
    {"gelu_new", Activation::kGeluTanh},
    {"gelu_fast", Activation::kGeluTanh},
    {"gelu_accurate", Activation::kGeluTanh},
    {"gelu_pytorch_tanh", Activation::kGeluTanh},
    {"gelu_python_tanh", Activation::kGeluTanh},
    {"relu", Activation::kRelu},
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
});

}  // namespace

Activation read_activation(const Config& config, std::string_view key, std::string_view fallback) {
  return activation_named(config.text(key, fallback), config, key);
}

Activation activation_named(std::string_view name, const Config& config, std::string_view key) {
  for (const auto& [known, activation] : kActivations) {
    if (known == name) return activation;
  }
  config.reject(key, "only relu, silu, gelu and its tanh forms are implemented");
}

float usual_attention_scale(int head_size) { return static_cast<float>(1 / std::sqrt(head_size)); }

int read_head_size(const Config& config, std::string_view key, int fallback, int heads) {
  const int head_size = config.size(key, fallback);
  if (head_size > kMaxDimension / heads)
    config.reject(key, fmt::format("with {} heads the limit is {}", heads, kMaxDimension / heads));
  return head_size;
}

AttentionShape read_plain_heads(const Config& config, std::string_view key, int fallback, int hidden) {
  const int heads = config.size(key, fallback);
  if (hidden % heads != 0) config.reject(key, fmt::format("it must divide the hidden size of {}", hidden));
  return {heads, heads, hidden / heads, usual_attention_scale(hidden / heads)};
}

std::string_view key_or_alias(const Config& config, std::string_view key, std::string_view alias) {
  return config.has(alias) ? alias : key;
}

Config text_config_of(const Config& config) {
  if (config.text("model_type").ends_with("_text")) return config;
  // transformers reads either key, depending on the class that loads the checkpoint.
  constexpr std::string_view kTied = "tie_word_embeddings";
  const Config text = config.section("text_config");
  return config.has(kTied) && !text.flag(kTied, false) ? text.with(kTied, config.flag(kTied, false)) : text;
}

std::vector<bool> read_layer_kinds(const Config& config, int layers, std::string_view kind, int period) {
  std::vector<bool> is_kind(layers);
  if (!config.has("layer_types")) {
    for (int i = 0; i < layers; ++i) is_kind[i] = (i + 1) % period != 0;
    return is_kind;
  }
  const std::vector<std::string> types = config.texts("layer_types");
  if (std::ssize(types) != layers) config.reject("layer_types", fmt::format("the model has {} layers", layers));
  for (int i = 0; i < layers; ++i) {
    is_kind[i] = types[i] == kind;
    if (!is_kind[i] && types[i] != "full_attention") {
      config.reject("layer_types", fmt::format("only full_attention and {} are implemented", kind));
    }
  }
  return is_kind;
}

void require_text(const Config& config, std::string_view key, std::string_view value) {
  if (config.text(key, value) != value) config.reject(key, fmt::format("only {} is implemented", value));
}

void require_both_halves(const Config& config) {
  constexpr std::string_view kReason = "this family runs only as an encoder with a decoder";
  if (!config.flag("is_encoder_decoder", true)) config.reject("is_encoder_decoder", kReason);
  if (config.flag("is_decoder", false)) config.reject("is_decoder", kReason);
}

GptSettings read_gpt_settings(const Config& config, const GptSettings& defaults) {
  if (config.flag("add_cross_attention", false)) {
    config.reject("add_cross_attention", "this family cannot attend to an encoder");
  }
  const auto key = [&](std::string_view own, std::string_view alias) { return key_or_alias(config, own, alias); };
  GptSettings settings;
  settings.vocabulary = config.size("vocab_size", defaults.vocabulary);
  settings.context = config.size(key("n_positions", "max_position_embeddings"), defaults.context, kMaxContext);
  settings.layers = config.size(key("n_layer", "num_hidden_layers"), defaults.layers, kMaxLayers);
  settings.hidden = config.size(key("n_embd", "hidden_size"), defaults.hidden);
  settings.heads =
      read_plain_heads(config, key("n_head", "num_attention_heads"), defaults.heads, settings.hidden).heads;
  settings.ffn = config.size("n_inner", 4 * settings.hidden);
  settings.epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5));
  settings.activation = read_activation(config, "activation_function", "gelu_new");
  return settings;
}

}  // namespace unspool
