#pragma once

#include "models/families/llama.h"

namespace unspool {

/// What Gemma 3 and 4 have in common. Each type of layer has its own rotation, so `rotary` is not set.
LlamaSettings read_gemma_settings(const Config& text, int vocabulary, int layers);

}  // namespace unspool
