#include "models/settings.h"

#include <array>
#include <cmath>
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
  const std::string name = config.text(key, fallback);
  for (const auto& [known, activation] : kActivations) {
    if (known == name) return activation;
  }
  config.reject(key, "only relu, silu, gelu and its tanh forms are implemented");
}

float usual_attention_scale(int head_size) { return static_cast<float>(1 / std::sqrt(head_size)); }

GptSettings read_gpt_settings(const Config& config, const GptSettings& defaults) {
  // transformers also takes each of these under its name in the newer families, which then wins.
  const auto key = [&](std::string_view own, std::string_view alias) { return config.has(alias) ? alias : own; };
  const std::string_view heads_key = key("n_head", "num_attention_heads");

  GptSettings settings;
  settings.vocabulary = config.size("vocab_size", defaults.vocabulary);
  settings.context = config.size(key("n_positions", "max_position_embeddings"), defaults.context, kMaxContext);
  settings.layers = config.size(key("n_layer", "num_hidden_layers"), defaults.layers, kMaxLayers);
  settings.hidden = config.size(key("n_embd", "hidden_size"), defaults.hidden);
  settings.heads = config.size(heads_key, defaults.heads);
  settings.ffn = config.size("n_inner", 4 * settings.hidden);
  settings.epsilon = static_cast<float>(config.number("layer_norm_epsilon", 1e-5));
  settings.activation = read_activation(config, "activation_function", "gelu_new");
  if (settings.hidden % settings.heads != 0) {
    config.reject(heads_key, fmt::format("it must divide the hidden size of {}", settings.hidden));
  }
  return settings;
}

}  // namespace unspool
