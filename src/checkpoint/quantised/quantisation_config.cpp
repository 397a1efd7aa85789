#include "checkpoint/quantised/quantisation_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/has_file.h"
#include "checkpoint/weight_listing.h"

namespace unspool {
namespace {

constexpr std::string_view kQuantisationKey = "quantization_config";
constexpr Scheme kFp8ByRow{Scheme::Numbers::kFp8};
constexpr Scheme kFp8ByTensor{Scheme::Numbers::kFp8, 8, Scheme::kAll, Scheme::kAll};
constexpr Scheme kFp8ByBlock{Scheme::Numbers::kFp8, 8, 128, 128};

/// Which of the words a key holds, in any letter case.
std::string_view read_choice(const Config& config, std::string_view key, std::optional<std::string_view> fallback,
                             std::initializer_list<std::string_view> words) {
  const std::string text = config.text(key, fallback);
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  for (const std::string_view word : words) {
    if (std::ranges::equal(text, word, {}, lower, lower)) return word;
  }
  config.reject(key, fmt::format("unspool reads only {}", fmt::join(words, ", ")));
}

void refuse_if_set(const Config& config, std::string_view key, std::string_view reason) {
  if (!config.has(key)) return;
  const Json& value = config.json().at(std::string(key));
  if (!value.empty() && value != Json(false)) config.reject(key, reason);
}

/// -1 is a whole row.
int read_group_size(const Config& config, std::string_view key, std::optional<int> fallback) {
  return config.has(key) && config.json().at(std::string(key)) == -1 ? Scheme::kAll : config.size(key, fallback);
}

int read_integer_bits(const Config& config, std::string_view key, std::optional<int> fallback) {
  const int bits = config.size(key, fallback);
  if (bits != 4 && bits != 8) config.reject(key, "unspool reads only 4 and 8 bits");
  return bits;
}

Scheme with_blocks(Scheme scheme, const Config& config, std::string_view key) {
  const std::vector<std::int64_t> sides = config.counts(key);
  if (sides.size() != 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > kMaxDimension) {
    config.reject(key, fmt::format("it must be two sizes from 1 to {}", kMaxDimension));
  }
  scheme.block_rows = static_cast<int>(sides[0]);
  scheme.group_columns = static_cast<int>(sides[1]);
  return scheme;
}

void leave_in_floats(const Config& config, std::initializer_list<std::string_view> keys, QuantisationConfig& result) {
  for (const std::string_view key : keys) {
    for (const std::string& modules : config.texts(key)) result.rules.push_back({modules, std::nullopt});
  }
}

void read_fp8_config(const Config& config, QuantisationConfig& result) {
  result.method = QuantMethod::kFp8;
  read_choice(config, "fmt", "e4m3", {"e4m3", "float8_e4m3fn"});
  read_choice(config, "expert_dtype", "fp8", {"fp8"});
  leave_in_floats(config, {"modules_to_not_convert", "ignored_layers"}, result);
  // Without the key, transformers means blocks of 128, and other writers mean a scale for each tensor or row.
  if (config.has("weight_block_size"))
    result.rules.push_back({"*", with_blocks(kFp8ByBlock, config, "weight_block_size")});
  result.rules.push_back({"*", kFp8ByTensor});
  result.rules.push_back({"*", kFp8ByRow});
  if (!config.has("weight_block_size")) result.rules.push_back({"*", kFp8ByBlock});
}

/// Under "weight" and "static" only the quantiser took the columns in another order.
bool reorders_groups(const Config& weights) {
  if (!weights.has("actorder") || weights.json().at("actorder").is_boolean()) return weights.flag("actorder", false);
  const std::string_view order = read_choice(weights, "actorder", {}, {"weight", "static", "group", "dynamic"});
  return order == "group" || order == "dynamic";
}

Scheme read_compressed_scheme(const Config& weights, std::string_view format) {
  refuse_if_set(weights, "dynamic", "the scales of weights must be stored");
  refuse_if_set(weights, "sub_block_structure", "blocks within blocks are not implemented");
  const bool is_float = read_choice(weights, "type", "int", {"int", "float"}) == "float";
  Scheme scheme{.numbers = is_float ? Scheme::Numbers::kFp8 : Scheme::Numbers::kInteger,
                .bits = read_integer_bits(weights, "num_bits", 8),
                .is_symmetric = weights.flag("symmetric", true)};
  if (is_float && !scheme.is_symmetric) weights.reject("symmetric", "floats with zero points are not implemented");
  // These give each integer a byte.
  if (!is_float && (format == "int-quantized" || format == "naive-quantized")) scheme.bits = 8;

  const std::string_view strategy = read_choice(weights, "strategy", weights.has("group_size") ? "group" : "tensor",
                                                {"tensor", "channel", "group", "tensor_group", "block"});
  if (strategy == "tensor") scheme.block_rows = Scheme::kAll;
  if (strategy == "block") scheme = with_blocks(scheme, weights, "block_structure");
  if (strategy.ends_with("group")) scheme.group_columns = read_group_size(weights, "group_size", {});
  const bool is_fp4 = is_float && scheme.bits == 4;
  if (is_fp4 && strategy == "tensor_group" && scheme.group_columns == kNvfp4Scheme.group_columns) {
    scheme = kNvfp4Scheme;
  } else if (is_fp4 && strategy == "group" && scheme.group_columns == kMxfp4Scheme.group_columns) {
    scheme = kMxfp4Scheme;
  } else if (is_fp4 || strategy == "tensor_group") {
    weights.reject("strategy",
                   "4-bit floats must be a tensor_group of 16 or a group of 32, and only they may be the first");
  }
  scheme.is_reordered = reorders_groups(weights);
  return scheme;
}

std::string_view read_compressed_format(const Config& config, std::string_view fallback) {
  return read_choice(config, "format", fallback,
                     {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                      "mxfp4-pack-quantized", "mixed-precision", "dense"});
}

void read_compressed_config(const Config& config, QuantisationConfig& result) {
  result.method = QuantMethod::kCompressedTensors;
  read_choice(config.section("sparsity_config"), "format", "dense", {"dense"});
  refuse_if_set(config, "moe_sparsity_config", "sparse experts are not implemented");
  refuse_if_set(config.section("transform_config"), "config_groups", "transforms are not implemented");
  const std::string_view common_format = read_compressed_format(config, "mixed-precision");
  leave_in_floats(config, {"ignore"}, result);
  std::vector<QuantisationConfig::Rule> by_class;
  const Config groups = config.section("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.section(name);
    if (!group.has("weights")) continue;
    const std::string_view format = read_compressed_format(group, common_format);
    if (format == "dense") {
      (group.has("format") ? group : config).reject("format", "quantised weights must be saved compressed");
    }
    const Scheme scheme = read_compressed_scheme(group.section("weights"), format);
    for (const std::string& target : group.texts("targets")) {
      (target == "Linear" ? by_class : result.rules).push_back({target == "Linear" ? "*" : target, scheme});
    }
  }
  result.rules.insert(result.rules.end(), by_class.begin(), by_class.end());
}

Scheme read_modelopt_scheme(const Config& config) {
  const std::string_view algorithm =
      read_choice(config, "quant_algo", {}, {"NVFP4", "W4A16_NVFP4", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO"});
  if (algorithm == "FP8") return kFp8ByTensor;
  if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN") return kFp8ByRow;
  const Scheme scheme = algorithm == "FP8_PB_WO" ? kFp8ByBlock : kNvfp4Scheme;
  if (config.size("group_size", scheme.group_columns) != scheme.group_columns) {
    config.reject("group_size", fmt::format("for {} it must be {}", algorithm, scheme.group_columns));
  }
  return scheme;
}

void read_modelopt_config(const Config& outer, QuantisationConfig& result) {
  result.method = QuantMethod::kModelOpt;
  const Config config = outer.has("quantization") ? outer.section("quantization") : outer;
  leave_in_floats(config, {"ignore", "exclude_modules"}, result);
  // Then only the KV cache was quantised.
  if (config.is_null("quant_algo")) return;
  if (config.text("quant_algo") != "MIXED_PRECISION") {
    result.rules.push_back({"*", read_modelopt_scheme(config)});
    return;
  }
  const Config layers = config.section("quantized_layers");
  if (layers.keys().empty()) config.reject("quantized_layers", "MIXED_PRECISION must list its modules");
  for (const std::string& name : layers.keys())
    result.rules.push_back({name, read_modelopt_scheme(layers.section(name))});
}

void read_awq_config(const Config& config, QuantisationConfig& result) {
  result.method = QuantMethod::kAwq;
  for (const std::string_view key : {"version", "format", "checkpoint_format"})
    read_choice(config, key, "gemm", {"gemm"});
  if (config.text("backend", "") == "llm-awq") config.reject("backend", "its packing is not implemented");
  for (const std::string_view key : {"bits", "w_bit"}) {
    if (config.size(key, 4) != 4) config.reject(key, "unspool reads AWQ only in 4 bits");
  }
  leave_in_floats(config, {"modules_to_not_convert"}, result);
  const int group = read_group_size(config, "group_size", read_group_size(config, "q_group_size", 128));
  result.rules.push_back(
      {"*", Scheme{.bits = 4, .group_columns = group, .is_symmetric = !config.flag("zero_point", true)}});
}

Scheme read_gptq_scheme(const Config& config) {
  return {.bits = read_integer_bits(config, "bits", {}),
          .group_columns = read_group_size(config, "group_size", 128),
          .is_symmetric = config.flag("sym", true),
          .is_reordered = config.flag("desc_act", false)};
}

void read_gptq_config(const Config& config, QuantisationConfig& result) {
  const std::string_view format = read_choice(config, config.has("checkpoint_format") ? "checkpoint_format" : "format",
                                              "gptq", {"gptq", "gptq_v2"});
  result.method = format == "gptq" ? QuantMethod::kGptq : QuantMethod::kGptqV2;
  refuse_if_set(config, "is_marlin_format", "Marlin's packing is not implemented");
  const Scheme common = read_gptq_scheme(config);
  const Config dynamic = config.section("dynamic");
  for (const std::string& key : dynamic.keys()) {
    if (key.starts_with("-:")) result.rules.push_back({"re:" + key.substr(2), std::nullopt});
  }
  for (const std::string& key : dynamic.keys()) {
    if (key.starts_with("-:")) continue;
    result.rules.push_back({"re:" + key.substr(key.starts_with("+:") ? 2 : 0),
                            read_gptq_scheme(dynamic.section(key).with_defaults(config))});
  }
  result.rules.push_back({"*", common});
}

/// A config may give no type, or that of its codes.
DType computed_type(const Config& model) {
  const std::string name = model.text(model.has("dtype") ? "dtype" : "torch_dtype", "");
  return name == "float16" || name == "float32" ? model.declared_type() : DType::kBF16;
}

}  // namespace

QuantisationConfig read_quantisation_config(const Config& model) {
  const Config config = (model.has(kQuantisationKey) ? model : model.section("text_config")).section(kQuantisationKey);
  if (config.keys().empty()) return {};
  QuantisationConfig result{.type = computed_type(model), .origin = config.origin()};
  std::optional<std::string_view> unnamed;
  if (config.has("quant_algo") || config.has("quantization")) unnamed = "modelopt";
  const std::string_view method =
      read_choice(config, "quant_method", unnamed,
                  {"awq", "compressed-tensors", "fp8", "gptq", "modelopt", "modelopt_fp4", "mxfp4"});
  if (method == "awq" || method == "gptq") {
    read_choice(config, "pack_dtype", "int32", {"int32"});
    refuse_if_set(config, "rotation", "rotations are not implemented");
    refuse_if_set(config, "adapter", "adapters are not implemented");
  }
  if (method == "awq") read_awq_config(config, result);
  if (method == "compressed-tensors") read_compressed_config(config, result);
  if (method == "fp8") read_fp8_config(config, result);
  if (method == "gptq") read_gptq_config(config, result);
  if (method.starts_with("modelopt")) read_modelopt_config(config, result);
  if (method == "mxfp4") {
    if (model.text("model_type", "") != "gpt_oss") config.reject("quant_method", "only gpt_oss has that layout");
    result = {.method = QuantMethod::kMxfp4, .rules = {{"experts", kMxfp4Scheme}}, .origin = config.origin()};
  }
  for (const QuantisationConfig::Rule& rule : result.rules) {
    if (rule.scheme && std::ranges::count(result.schemes, *rule.scheme) == 0) result.schemes.push_back(*rule.scheme);
  }
  return result;
}

Config with_modelopt_config(const Config& model, const std::filesystem::path& file) {
  const std::filesystem::path folder = file.parent_path();
  if (model.has(kQuantisationKey) || file.filename() != "config.json" || !has_file(folder, kModelOptConfig))
    return model;
  const Config modelopt = Config::read(folder / kModelOptConfig);
  // Refusals name this file.
  QuantisationConfig checked;
  read_modelopt_config(modelopt, checked);
  return model.with(kQuantisationKey, modelopt.with("quant_method", "modelopt").json());
}

}  // namespace unspool
