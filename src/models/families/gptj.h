#pragma once

#include <functional>

#include "checkpoint/config.h"
#include "models/layers/blocks.h"
#include "models/module.h"

namespace unspool {

/// GPT-J and CodeGen differ only in how an attention module stores its queries, keys and values.
Program build_gptj_variant(const Config& config, const Module& root,
                           const std::function<Qkv(const Module& attention, int hidden)>& read_qkv);

}  // namespace unspool
