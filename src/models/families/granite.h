#pragma once

#include "models/families/llama.h"

namespace unspool {

LlamaSettings read_granite_settings(const Config& config);

}  // namespace unspool
