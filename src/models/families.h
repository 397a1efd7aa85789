#pragma once

#include "checkpoint/config.h"
#include "models/module.h"
#include "program/program.h"

namespace unspool {

// Each family is one function in a file of its name, and one row of the table in model.cpp.

Program build_bart(const Config& config, const Module& root);
Program build_codegen(const Config& config, const Module& root);
Program build_gpt2(const Config& config, const Module& root);
Program build_gpt_bigcode(const Config& config, const Module& root);
Program build_gpt_neox(const Config& config, const Module& root);
Program build_gptj(const Config& config, const Module& root);
Program build_llama(const Config& config, const Module& root);
Program build_marian(const Config& config, const Module& root);
Program build_mistral(const Config& config, const Module& root);
Program build_qwen2(const Config& config, const Module& root);
Program build_qwen3(const Config& config, const Module& root);
Program build_starcoder2(const Config& config, const Module& root);
Program build_t5(const Config& config, const Module& root);

}  // namespace unspool
