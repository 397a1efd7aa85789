#pragma once

#include <string_view>

#include "checkpoint/config.h"
#include "program/program.h"

namespace unspool {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxContext = 1 << 30;

Activation read_activation(const Config& config, std::string_view key, std::string_view fallback);

/// 1 / sqrt(head_size).
float usual_attention_scale(int head_size);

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
