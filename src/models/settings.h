#pragma once

#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "program/program.h"

namespace unspool {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxContext = 1 << 30;

Activation read_activation(const Config& config, std::string_view key, std::string_view fallback);
/// For a name that is only part of the key's value, which an error names.
Activation activation_named(std::string_view name, const Config& config, std::string_view key);

/// 1 / sqrt(head_size).
float usual_attention_scale(int head_size);

/// Keeps heads * head size within kMaxDimension.
int read_head_size(const Config& config, std::string_view key, int fallback, int heads);

/// Heads that divide the hidden size between them, each with keys of its own.
AttentionShape read_plain_heads(const Config& config, std::string_view key, int fallback, int hidden);

/// transformers also takes some sizes under the name that they have in other families, which then wins.
std::string_view key_or_alias(const Config& config, std::string_view key, std::string_view alias);

/// The settings of the text model: a multimodal config's text_config, or the config itself if its type ends in _text.
Config text_config_of(const Config& config);

/// Whether each layer is of type `kind`, and not full_attention. Without layer_types, every `period`th layer is full.
std::vector<bool> read_layer_kinds(const Config& config, int layers, std::string_view kind, int period);

/// Refuses a key that names anything but `value`.
void require_text(const Config& config, std::string_view key, std::string_view value);

/// Refuses a config that describes one half of an encoder-decoder family.
void require_both_halves(const Config& config);

/// The sizes of GPT-2 and its descendants, which name them alike.
struct GptSettings {
  int vocabulary = 0;
  int context = 0;
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  /// The rest have the same defaults in all these families.
  int ffn = 0;
  float epsilon = 0;
  Activation activation = Activation::kGeluTanh;

  AttentionShape attention() const { return {heads, heads, hidden / heads, usual_attention_scale(hidden / heads)}; }
};

GptSettings read_gpt_settings(const Config& config, const GptSettings& defaults);

}  // namespace unspool
