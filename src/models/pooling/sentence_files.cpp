#include "models/pooling/sentence_files.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/has_file.h"
#include "models/settings.h"

namespace unspool {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModulesName = "modules.json";

struct PoolingName {
  op::Pool::Mode mode;
  std::string_view name;
  /// Older files have a flag for each mode, and join the results in this table's order.
  std::string_view flag;
};

constexpr auto kPoolingNames = std::to_array<PoolingName>({
    {op::Pool::Mode::kFirst, "cls", "pooling_mode_cls_token"},
    {op::Pool::Mode::kMax, "max", "pooling_mode_max_tokens"},
    {op::Pool::Mode::kMean, "mean", "pooling_mode_mean_tokens"},
    {op::Pool::Mode::kRootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {op::Pool::Mode::kWeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"},
    {op::Pool::Mode::kLast, "lasttoken", "pooling_mode_lasttoken"},
});

Config read_or_empty(const fs::path& folder, std::string_view name) {
  return has_file(folder, name) ? Config::read(folder / name) : Config::parse("{}", (folder / name).string());
}

/// The class of a path such as "torch.nn.modules.linear.Identity", or nothing for one of another package.
std::string class_in(std::string_view package, const std::string& path) {
  return path.starts_with(package) ? path.substr(path.rfind('.') + 1) : "";
}

std::string module_class(const Config& module) { return class_in("sentence_transformers.", module.text("type")); }

std::vector<Config> read_module_list(const fs::path& folder) {
  std::vector<Config> modules;
  if (!has_file(folder, kModulesName)) return modules;
  const fs::path file = folder / kModulesName;
  const Json list = read_json_file(file);
  if (!list.is_array() || list.empty()) refuse("{}: must be a list of modules", file.string());
  for (const Json& module : list) {
    modules.push_back(Config::parse(module.dump(), fmt::format("{}, module {}", file.string(), modules.size())));
  }
  return modules;
}

fs::path folder_of_module(const fs::path& model, const Config& module) {
  const std::string path = module.text("path");
  if (path.empty() || path.starts_with('.') || path.find('/') != std::string::npos) {
    module.reject("path", "this module needs a folder of its own, directly inside the model's");
  }
  return model / path;
}

std::optional<Activation> read_torch_activation(const Config& config, std::string_view key) {
  const std::string name = class_in("torch.", config.text(key));
  if (name == "Identity") return std::nullopt;
  if (name == "Tanh") return Activation::kTanh;
  if (name == "Sigmoid") return Activation::kSigmoid;
  if (name == "ReLU") return Activation::kRelu;
  if (name == "GELU") return Activation::kGelu;
  if (name == "SiLU") return Activation::kSilu;
  config.reject(key, "only torch's Identity, Tanh, Sigmoid, ReLU, GELU and SiLU are implemented");
}

std::vector<op::Pool::Mode> read_pooling_modes(const Config& config) {
  constexpr std::string_view kKey = "pooling_mode";
  std::vector<op::Pool::Mode> modes;
  if (!config.has(kKey)) {
    for (const PoolingName& each : kPoolingNames) {
      if (config.flag(each.flag, false)) modes.push_back(each.mode);
    }
    return modes.empty() ? std::vector{op::Pool::Mode::kMean} : modes;
  }
  const bool is_list = config.json().at(std::string(kKey)).is_array();
  for (const std::string& name : is_list ? config.texts(kKey) : std::vector{config.text(kKey)}) {
    const auto* const found = std::ranges::find(kPoolingNames, name, &PoolingName::name);
    if (found == kPoolingNames.end()) {
      config.reject(kKey, "the modes are cls, max, mean, mean_sqrt_len_tokens, weightedmean and lasttoken");
    }
    modes.push_back(found->mode);
  }
  if (modes.empty() || modes.size() > op::Pool::kMostModes) config.reject(kKey, "it must name from 1 to 6 modes");
  return modes;
}

DenseModule read_dense_module(const fs::path& folder) {
  const Config config = Config::read(folder / "config.json");
  if (config.flag("use_residual", false)) config.reject("use_residual", "that is not implemented");
  require_text(config, "module_input_name", "sentence_embedding");
  require_text(config, "module_output_name", "sentence_embedding");
  return {folder, config.size("in_features"), config.size("out_features"), config.flag("bias", true),
          config.has("activation_function") ? read_torch_activation(config, "activation_function") : Activation::kTanh};
}

void read_modules(const fs::path& folder, SentenceFiles& files) {
  const std::vector<Config> modules = read_module_list(folder);
  for (std::size_t i = 0; i < modules.size(); ++i) {
    const Config& module = modules[i];
    const std::string kind = module_class(module);
    if (i == 0 && kind == "Transformer") {
      require_text(module, "path", "");
    } else if (i == 1 && kind == "Pooling") {
      const Config config = Config::read(folder_of_module(folder, module) / "config.json");
      files.pooling = read_pooling_modes(config);
      files.settings.pools_prompt = config.flag("include_prompt", true);
    } else if (i > 1 && kind == "Dense" && !files.settings.normalises) {
      files.dense.push_back(read_dense_module(folder_of_module(folder, module)));
    } else if (i > 1 && kind == "Normalize") {
      files.settings.normalises = true;
    } else {
      module.reject("type", "only Transformer, Pooling, Dense and Normalize are implemented, in that order");
    }
  }
}

void read_lengths(const fs::path& folder, SentenceSettings& settings) {
  const Config own = read_or_empty(folder, "sentence_bert_config.json");
  if (own.section("modality_config").has("message")) {
    own.reject("modality_config", "texts that go through a chat template are not implemented");
  }
  if (!own.section("processing_kwargs").keys().empty()) own.reject("processing_kwargs", "those are not implemented");
  const Config tokenizer = read_or_empty(folder, "tokenizer_config.json");
  settings.cuts_start = tokenizer.text("truncation_side", "right") == "left";
  // A tokenizer without a limit has 1e30 for one.
  const double stated = std::min<double>(tokenizer.number("model_max_length", 0), kMaxContext);
  settings.max_tokens =
      own.has("max_seq_length") ? own.size("max_seq_length", {}, kMaxContext) : static_cast<int>(stated);
}

void read_prompts(const Config& config, SentenceSettings& settings) {
  const Config prompts = config.section("prompts");
  for (const std::string& name : prompts.keys()) settings.prompts[name] = prompts.text(name, "");
  if (!config.has("default_prompt_name")) return;
  const auto named = settings.prompts.find(config.text("default_prompt_name"));
  if (named == settings.prompts.end()) config.reject("default_prompt_name", "prompts has none of that name");
  settings.default_prompt = named->second;
}

}  // namespace

SentenceFiles SentenceFiles::read(const fs::path& folder, const Config& config) {
  SentenceFiles files;
  read_modules(folder, files);
  read_lengths(folder, files.settings);
  const Config own = read_or_empty(folder, "config_sentence_transformers.json");
  read_prompts(own, files.settings);
  files.settings.kept_dimensions = own.count("truncate_dim", 0);
  // The newest place counts.
  for (const auto& [place, key] :
       {std::pair(config, "sbert_ce_default_activation_function"),
        std::pair(config.section("sentence_transformers"), "activation_fn"), std::pair(own, "activation_fn")}) {
    if (place.has(key)) files.score_activation = read_torch_activation(place, key);
  }
  return files;
}

bool lists_pooling(const fs::path& folder) try {
  return std::ranges::any_of(read_module_list(folder),
                             [](const Config& each) { return module_class(each) == "Pooling"; });
} catch (const InputError&) {
  return true;
}

}  // namespace unspool
