// Chooses and opens the back end of a model that generates.

#include "engine/load/device.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/kv_cache_budget.h"
#include "backend/reference/reference_backend.h"
#include "base/fail.h"
#include "engine/load/options.h"
#include "engine/load/workload.h"

namespace unspool {
namespace {

using Kind = DeviceChoice::Kind;

constexpr UsualBatch kGpuBatch{.sequences = 64, .beams = 512};
constexpr UsualBatch kCpuBatch{.sequences = 16, .beams = 128};
/// A context is not lowered below this unasked.
constexpr int kLeastContext = 256;

DeviceChoice parse_device(std::string_view name) {
  if (name == "auto") return {Kind::kAuto};
  if (name == "cpu") return {Kind::kCpu};
  if (name == "reference") return {Kind::kReference};
  if (name == "cuda") return {Kind::kCuda};
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    int gpu = 0;
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kPrefix.size(), end, gpu);
    if (parsed.ec == std::errc{} && parsed.ptr == end && gpu >= 0) return {Kind::kCuda, gpu};
  }
  refuse_param("device", "device must be auto, cpu, cuda, cuda:N or reference, not \"{}\"", name);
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

struct Maker {
  std::function<std::unique_ptr<Backend>(const Program&, const BackendOptions&)> make;
  UsualBatch usual;
};

// Where the caller left the context open, it is lowered to what fits.
Device open_with(const Maker& maker, const ModelFiles& files, const Workload& workload, BackendOptions wanted) {
  const bool may_lower = wanted.context == 0;
  const Batching batching =
      wanted.max_batch > 0 ? Batching{wanted.max_batch, wanted.max_batch} : workload.batching(maker.usual);
  wanted.context = files.resolver.limits.context;
  while (true) {
    const BackendOptions options = workload.trim(wanted, batching);
    try {
      return {.backend = maker.make(files.model.program, options),
              .context = wanted.context,
              .longest = options.context,
              .sequences = std::min(batching.sequences, options.max_batch)};
    } catch (const Error& error) {
      const auto* shortfall = dynamic_cast<const KvCacheShortfall*>(&error);
      if (!may_lower || shortfall == nullptr || shortfall->fitting_context < kLeastContext) throw;
      wanted.context = shortfall->fitting_context;
    }
  }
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
  if (choice.kind == Kind::kCuda) {
    if (const auto obstacle = cuda::obstacle(choice.gpu)) fail("cannot use cuda:{}: {}", choice.gpu, *obstacle);
  }
  return choice;
}

Device open_device(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options) {
  const RequestResolver& resolver = files.resolver;
  const Workload workload(options, resolver);
  const int ids = resolver.tokenizer ? static_cast<int>(resolver.tokenizer->id_count()) : 0;
  const BackendOptions wanted{.dtype = choice.dtype,
                              .context = options.context,
                              .max_batch = options.max_batch,
                              .choosable_tokens = std::min(ids, resolver.limits.vocabulary),
                              .threads = options.threads,
                              .step_tokens = options.step_tokens,
                              .memory = options.memory_share > 0 ? options.memory_share : options.memory,
                              .cache_tokens = options.cache_tokens,
                              .tier = choice.tier,
                              .quantisation = choice.quantisation,
                              .is_default_context = options.context == 0 && options.workload.empty(),
                              .fp8_cache = choice.fp8_cache,
                              .is_interactive = options.interactive};
  const auto open = [&](const Maker& maker) { return open_with(maker, files, workload, wanted); };
  const Maker on_cpu{cpu::make_backend, kCpuBatch};
  const Maker on_gpu{[&](const Program& program, const BackendOptions& backend_options) {
                       return cuda::make_backend(program, backend_options, choice.gpu);
                     },
                     kGpuBatch};
  if (choice.kind == Kind::kReference) return open({reference::make_backend, kCpuBatch});
  if (choice.kind == Kind::kCpu) return open(on_cpu);
  if (choice.kind == Kind::kCuda) return open(on_gpu);

  std::optional<std::string> obstacle = cuda::obstacle(choice.gpu);
  // Where the model fits on neither, the setting that would suit the GPU is the one that the user wants.
  std::string gpu_shortfall;
  if (!obstacle) {
    try {
      return open(on_gpu);
    } catch (const Error& error) {
      obstacle = error.what();
      if (dynamic_cast<const KvCacheShortfall*>(&error) != nullptr) gpu_shortfall = "; not on the GPU: " + *obstacle;
    }
  }
  try {
    Device device = open(on_cpu);
    device.passed_over = std::move(*obstacle);
    return device;
  } catch (const InputError& error) {
    throw InputError(error.what() + gpu_shortfall, error.param());
  } catch (const Error& error) {
    throw Error(error.what() + gpu_shortfall);
  }
}

}  // namespace unspool
