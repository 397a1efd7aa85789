#include "models/model.h"

#include <array>
#include <string_view>

#include "checkpoint/own_code.h"
#include "checkpoint/random_tensors.h"
#include "checkpoint/weight_files.h"
#include "models/families.h"

namespace unspool {
namespace {

struct Family {
  std::string_view model_type;
  Program (*build)(const Config& config, const Module& root);
};

constexpr std::array kFamilies = {
    Family{"bart", build_bart},
    Family{"codegen", build_codegen},
    Family{"gpt2", build_gpt2},
    Family{"gpt_bigcode", build_gpt_bigcode},
    Family{"gpt_neox", build_gpt_neox},
    Family{"gptj", build_gptj},
    Family{"llama", build_llama},
    Family{"marian", build_marian},
    Family{"mistral", build_mistral},
    Family{"qwen2", build_qwen2},
    Family{"qwen3", build_qwen3},
    Family{"starcoder2", build_starcoder2},
    Family{"t5", build_t5},
};

/// Settings of any family with which transformers would compute something else.
void check_common_settings(const Config& config) {
  check_own_code(config);
  if (config.has("quantization_config")) {
    config.reject("quantization_config", "quantised checkpoints are not supported: use the 16-bit original");
  }
  if (config.has("transformers_weights")) {
    config.reject("transformers_weights", "weights are read only from the files of the usual names");
  }
  if (!config.flag("is_causal", true)) config.reject("is_causal", "only causal attention is implemented");
  for (const char* key : {"pruned_heads", "per_layer_config"}) {
    if (!config.section(key).keys().empty()) config.reject(key, "layers that differ in shape are not implemented");
  }
}

const Family& family_of(const Config& config) {
  const std::string model_type = config.text("model_type");
  std::string supported;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      check_common_settings(config);
      return family;
    }
    supported.append(supported.empty() ? "" : ", ").append(family.model_type);
  }
  config.reject("model_type", "the supported families are " + supported);
}

}  // namespace

Model load_model(const std::filesystem::path& folder) {
  const Config config = Config::read(folder / "config.json");
  const Family& family = family_of(config);
  const WeightFiles files(folder);
  return {std::string(family.model_type), config, family.build(config, Module(files))};
}

Model random_model(const std::filesystem::path& config_file) {
  const Config config = Config::read(config_file);
  return {config.text("model_type"), config, build_program(config, RandomTensors(config.declared_type()))};
}

Program build_program(const Config& config, const TensorSource& tensors) {
  return family_of(config).build(config, Module(tensors));
}

}  // namespace unspool
