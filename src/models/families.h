#pragma once

#include "checkpoint/config.h"
#include "models/module.h"
#include "program/program.h"

namespace unspool {

// Each family is one function in a file of its name, and one row of the table in model.cpp.

Program build_bart(const Config& config, const Module& root);
Program build_codegen(const Config& config, const Module& root);
Program build_deepseek_v3(const Config& config, const Module& root);
Program build_gemma3(const Config& config, const Module& root);
Program build_gemma4(const Config& config, const Module& root);
Program build_glm4_moe_lite(const Config& config, const Module& root);
Program build_gpt2(const Config& config, const Module& root);
Program build_gpt_bigcode(const Config& config, const Module& root);
Program build_gpt_neox(const Config& config, const Module& root);
Program build_gpt_oss(const Config& config, const Module& root);
Program build_gptj(const Config& config, const Module& root);
Program build_granite(const Config& config, const Module& root);
Program build_granitemoe(const Config& config, const Module& root);
Program build_llama(const Config& config, const Module& root);
Program build_marian(const Config& config, const Module& root);
Program build_mistral(const Config& config, const Module& root);
Program build_mixtral(const Config& config, const Module& root);
Program build_phi3(const Config& config, const Module& root);
Program build_qwen2(const Config& config, const Module& root);
Program build_qwen3(const Config& config, const Module& root);
Program build_qwen3_5(const Config& config, const Module& root);
Program build_qwen3_5_moe(const Config& config, const Module& root);
Program build_qwen3_moe(const Config& config, const Module& root);
Program build_qwen3_next(const Config& config, const Module& root);
Program build_starcoder2(const Config& config, const Module& root);
Program build_t5(const Config& config, const Module& root);

}  // namespace unspool
