#pragma once

#include <optional>
#include <vector>

#include "models/families/llama.h"

namespace unspool {

struct Gemma4Layer {
  AttentionShape attention;
  RotaryEmbedding rotary;
  /// The values come from the keys' projection.
  bool keys_are_values = false;
  /// The earlier layer whose keys and values this one reads, if it has none.
  std::optional<int> owner;
  int ffn = 0;
};

struct Gemma4Settings : LlamaSettings {
  std::vector<Gemma4Layer> each_layer;
  /// The width of each layer's own embedding, or 0, and the rows of their table.
  int layer_input = 0;
  int layer_vocabulary = 0;
  /// Without experts, all 0.
  Routing routing;
  int expert_width = 0;
};

Gemma4Settings read_gemma4_settings(const Config& text);

}  // namespace unspool
