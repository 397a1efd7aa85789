#include "engine/load/device_choice.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "backend/cuda/cuda_backend.h"
#include "base/fail.h"
#include "engine/load/options.h"

namespace unspool {
namespace {

using Kind = DeviceChoice::Kind;

std::optional<int> parse_count(std::string_view text) {
  int count = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, count);
  return parsed.ec == std::errc{} && parsed.ptr == end && count >= 0 ? std::optional(count) : std::nullopt;
}

std::optional<int> parse_gpu(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  return name.starts_with(kPrefix) ? parse_count(name.substr(kPrefix.size())) : std::nullopt;
}

DeviceChoice parse_device(std::string_view text) {
  if (text == "auto") return {.kind = Kind::kAuto, .may_spread = true};
  if (text == "cpu") return {Kind::kCpu};
  if (text == "reference") return {Kind::kReference};
  DeviceChoice choice{Kind::kCuda};
  for (const std::string_view name : split_list(text)) {
    if (!choice.list.emplace_back(parse_gpu(name)) && name != "cpu") {
      refuse_param("device",
                   "device must be auto, cpu, cuda, cuda:N, reference, or a list such as cuda:0,cuda:1 or cuda:0,cpu, "
                   "not \"{}\"",
                   text);
    }
  }
  const auto cpus = std::ranges::count(choice.list, std::optional<int>());
  if (cpus > 1) refuse_param("device", "device names the CPU {} times, but it can take only one part", cpus);
  if (cpus == std::ssize(choice.list)) return {Kind::kCpu};
  choice.gpu = (choice.list.front() ? choice.list.front() : choice.list[1]).value_or(0);
  if (choice.list.size() == 1) choice.list.clear();
  return choice;
}

std::vector<std::optional<int>> names_of(const DeviceChoice& choice) {
  return choice.list.empty() ? std::vector{std::optional(choice.gpu)} : choice.list;
}

std::optional<int> parse_cpu_experts(std::string_view text) {
  if (text == "auto") return std::nullopt;
  if (text == "on" || text == "off") return text == "on" ? std::numeric_limits<int>::max() : 0;
  if (const std::optional<int> layers = parse_count(text)) return layers;
  refuse_param("cpu_experts", "cpu_experts must be auto, on, off or a number of layers, not \"{}\"", text);
}

void check_one_for_each(const DeviceChoice& choice, const EngineOptions& options, const char* option,
                        std::size_t count) {
  if (count == 0 || count == choice.list.size()) return;
  refuse_param(option, "{} has a list of {}, but needs one for each of several devices, and device is {}", option,
               count, options.device);
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DType type : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (name == name_of(type)) return type;
  }
  if (name != "auto") refuse_param("dtype", "dtype must be auto, f32, f16 or bf16, not \"{}\"", name);
  return std::nullopt;
}

std::optional<Tier> parse_tier(std::string_view name) {
  for (const Tier tier : {Tier::kSimt, Tier::kMma, Tier::kWgmma}) {
    if (name == name_of(tier)) return tier;
  }
  if (name != "auto") refuse_param("tier", "tier must be auto, simt, mma or wgmma, not \"{}\"", name);
  return std::nullopt;
}

std::optional<Quantisation> parse_quantisation(std::string_view name) {
  for (const Quantisation quantisation : {Quantisation::kFp8, Quantisation::kInt8, Quantisation::kInt4}) {
    if (name == name_of(quantisation)) return quantisation;
  }
  if (name != "none") refuse_param("quantize", "quantize must be none, fp8, int8 or int4, not \"{}\"", name);
  return std::nullopt;
}

bool parse_fp8_cache(std::string_view name) {
  if (name != "auto" && name != "fp8") refuse_param("cache_dtype", "cache_dtype must be auto or fp8, not \"{}\"", name);
  return name == "fp8";
}

}  // namespace

DeviceChoice choose_device(const EngineOptions& options) {
  check_counts(options);
  DeviceChoice choice = parse_device(options.device);
  choice.dtype = parse_dtype(options.dtype);
  choice.tier = parse_tier(options.tier);
  choice.quantisation = parse_quantisation(options.quantize);
  choice.fp8_cache = parse_fp8_cache(options.cache_dtype);
  const auto ask_for_gpu = [&](const char* option, std::string_view value) {
    if (choice.kind == Kind::kAuto) choice.kind = Kind::kCuda;
    if (choice.kind != Kind::kCuda)
      refuse_param(option, "{} {} needs a GPU, but device is {}", option, value, options.device);
  };
  if (choice.tier) ask_for_gpu("tier", options.tier);
  if (choice.fp8_cache) ask_for_gpu("cache_dtype", options.cache_dtype);
  choice.host_expert_layers = parse_cpu_experts(options.cpu_experts);
  check_one_for_each(choice, options, "memory", options.device_memory.size());
  check_one_for_each(choice, options, "layers", options.layers.size());
  if (options.memory > 0 && !options.device_memory.empty())
    refuse_param("memory", "set memory or device_memory, not both");
  if (std::ranges::any_of(options.layers, [](int count) { return count < 0; })) {
    refuse_param("layers", "layers cannot be below 0");
  }
  if (choice.kind != Kind::kCuda) return choice;
  for (const std::optional<int> gpu : names_of(choice)) {
    if (const auto obstacle = gpu ? cuda::obstacle(*gpu) : std::nullopt)
      fail("cannot use cuda:{}: {}", gpu.value_or(0), *obstacle);
  }
  return choice;
}

PlacementRules placement_rules(const DeviceChoice& choice, const EngineOptions& options) {
  PlacementRules rules{.has_layers = !options.layers.empty(), .host_expert_layers = choice.host_expert_layers};
  const std::vector<std::optional<int>> names = names_of(choice);
  for (std::size_t i = 0; i < names.size(); ++i) {
    Site site{.gpu = names[i], .layers = rules.has_layers ? options.layers[i] : 0};
    if (!options.device_memory.empty()) site.memory = options.device_memory[i];
    if (!site.gpu) {
      rules.cpu = site;
      continue;
    }
    site.sharers = static_cast<int>(std::ranges::count(names, site.gpu));
    // A share is what is left once the driver, which all models have in common, has been counted.
    if (const std::size_t cap = options.memory_share > 0 ? options.memory_share : options.memory; cap > 0) {
      site.memory = std::max<std::size_t>(cap / site.sharers, 1);
    }
    if (site.memory > 0 && options.memory_share == 0) site.driver_bytes = cuda::driver_bytes(*site.gpu) / site.sharers;
    rules.gpus.push_back(site);
  }
  return rules;
}

}  // namespace unspool
