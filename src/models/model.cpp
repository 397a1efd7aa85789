#include "models/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "checkpoint/own_code.h"
#include "checkpoint/quantised/quantisation_config.h"
#include "checkpoint/random_tensors.h"
#include "checkpoint/weight_files.h"
#include "models/families.h"
#include "models/families/encoders/bert.h"
#include "models/families/hybrid/qwen3_5.h"
#include "models/gguf/tensors.h"
#include "models/settings.h"

namespace unspool {
namespace {

/// Settings that a family reads itself, and that the others do not take.
enum Reads { kTextConfig = 1, kPerLayerConfig = 2 };

struct Family {
  std::string_view model_type;
  Program (*build)(const Config& config, const Module& root);
  int reads = 0;
  /// For a family whose checkpoints may have a prediction layer.
  Hybrid (*read_hybrid)(const Config& config) = nullptr;
};

constexpr std::array kFamilies = {
    Family{"bart", build_bart},
    Family{"codegen", build_codegen},
    Family{"deepseek_v3", build_deepseek_v3},
    Family{"gemma3", build_gemma3, kTextConfig},
    Family{"gemma4", build_gemma4, kTextConfig | kPerLayerConfig},
    Family{"glm4_moe_lite", build_glm4_moe_lite},
    Family{"gpt2", build_gpt2},
    Family{"gpt_bigcode", build_gpt_bigcode},
    Family{"gpt_neox", build_gpt_neox},
    Family{"gpt_oss", build_gpt_oss},
    Family{"gptj", build_gptj},
    Family{"granite", build_granite},
    Family{"granitemoe", build_granitemoe},
    Family{"llama", build_llama},
    Family{"marian", build_marian},
    Family{"mistral", build_mistral},
    Family{"mixtral", build_mixtral},
    Family{"phi3", build_phi3},
    Family{"qwen2", build_qwen2},
    Family{"qwen3", build_qwen3},
    Family{"qwen3_5", build_qwen3_5, kTextConfig, read_qwen3_5},
    Family{"qwen3_5_moe", build_qwen3_5_moe, kTextConfig, read_qwen3_5_moe},
    Family{"qwen3_moe", build_qwen3_moe},
    Family{"qwen3_next", build_qwen3_next, 0, read_qwen3_next},
    Family{"starcoder2", build_starcoder2},
    Family{"t5", build_t5},
};

/// Settings of any family with which transformers would compute something else.
void check_common_settings(const Config& config, int reads) {
  if (config.has("transformers_weights")) {
    config.reject("transformers_weights", "weights are read only from the files of the usual names");
  }
  if (!config.flag("is_causal", true)) config.reject("is_causal", "only causal attention is implemented");
  for (const std::string_view key : {"pruned_heads", "per_layer_config"}) {
    if (key == "per_layer_config" && (reads & kPerLayerConfig) != 0) continue;
    if (!config.section(key).keys().empty()) config.reject(key, "layers that differ in shape are not implemented");
  }
}

const Family& family_of(const Config& config) {
  const std::string model_type = config.text("model_type");
  std::string supported;
  for (const Family& family : kFamilies) {
    const bool is_multimodal = (family.reads & kTextConfig) != 0;
    if (model_type == family.model_type || (is_multimodal && model_type == std::string(family.model_type) + "_text")) {
      if (is_multimodal) check_common_settings(text_config_of(config), family.reads);
      check_common_settings(config, family.reads);
      check_own_code(config);
      read_quantisation_config(config);
      return family;
    }
    supported.append(supported.empty() ? "" : ", ").append(family.model_type);
  }
  config.reject("model_type", "the supported families are " + supported + "; and to embed or rerank, " +
                                  std::string(kEncoderFamilies));
}

/// Deep random layers give all tokens much the same direction, and routers would then send a batch to the same few
/// experts. A token's own row therefore outweighs all that the layers add. The last gain has random signs, since with
/// tied tables that row would otherwise make each token follow itself.
void spread_routers(Program& program) {
  const auto is_experts = [](const Operation& operation) { return std::holds_alternative<op::Experts>(operation); };
  if (std::ranges::none_of(program.operations, is_experts)) return;
  constexpr float kDeviation = 64;
  auto& embed = std::get<op::Embed>(program.operations.front());
  embed.scale = kDeviation * std::sqrt(static_cast<float>(embed.table.columns()));
  op::Norm* last = nullptr;
  for (Operation& operation : program.operations) {
    if (auto* norm = std::get_if<op::Norm>(&operation)) last = norm;
  }
  if (last)
    last->gain = Weight::random({last->gain.name(), DType::kF32, last->gain.rows(), 1}, {.spread = std::sqrt(3.0F)});
}

}  // namespace

Config read_model_config(const std::filesystem::path& file) {
  const Config config = Config::read(file);
  return with_modelopt_config(config.with_defaults(config.section("text_config")), file);
}

Model load_model(const GgufFile& file) {
  const gguf::Description description = gguf::describe(file);
  const Family& family = family_of(description.config);
  const gguf::Tensors tensors(file, description.conversion);
  Program program = family.build(description.config, Module(tensors));
  tensors.check_all_used();
  return {std::string(family.model_type), description.config, std::move(program)};
}

Model load_model(const std::filesystem::path& path) {
  if (is_gguf_path(path)) return load_model(GgufFile(path));
  const Config config = read_model_config(path / "config.json");
  const Family& family = family_of(config);
  const WeightFiles files(path, read_quantisation_config(config));
  const Module root(files);
  Model model{std::string(family.model_type), config, family.build(config, root)};
  if (family.read_hybrid == nullptr || !has_prediction_layer(root)) return model;
  try {
    model.prediction_layer = build_prediction_layer(root, family.read_hybrid(config));
  } catch (const InputError& error) {
    model.prediction_layer_error = error.what();
  }
  return model;
}

Model random_model(const std::filesystem::path& config_file) {
  const Config config = read_model_config(config_file);
  const Family& family = family_of(config);
  const RandomTensors tensors(config.declared_type(), read_quantisation_config(config));
  Model model{std::string(family.model_type), config, family.build(config, Module(tensors))};
  spread_routers(model.program);
  return model;
}

Program build_program(const Config& config, const TensorSource& tensors) {
  return family_of(config).build(config, Module(tensors));
}

}  // namespace unspool
