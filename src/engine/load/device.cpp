// Opens the back end of a model that generates: on the GPU if it fits, and otherwise wherever it is fastest.

#include "engine/load/device.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/kv_cache_budget.h"
#include "backend/reference/reference_backend.h"
#include "base/fail.h"
#include "engine/load/weight_formats.h"
#include "engine/load/workload.h"
#include "program/parts.h"

namespace unspool {
namespace {

using Kind = DeviceChoice::Kind;

constexpr UsualBatch kGpuBatch{.sequences = 64, .beams = 512};
constexpr UsualBatch kCpuBatch{.sequences = 16, .beams = 128};
/// A context is not lowered below this unasked.
constexpr int kLeastContext = 256;
/// Nor below this, where a part of the model can leave the GPU instead.
constexpr int kLeastUsefulContext = 2048;
/// Such a placement leaves room for this context, unless another is asked for.
constexpr int kPlacedContext = 8192;
constexpr int kMostGpus = 16;

using Make = std::function<std::unique_ptr<Backend>(const Program&, const BackendOptions&)>;

class Opener {
 public:
  Opener(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options)
      : program_(files.model.program),
        full_context_(files.resolver.limits.context),
        workload_(options, files.resolver),
        wanted_{.dtype = choice.dtype,
                .context = options.context,
                .max_batch = options.max_batch,
                .choosable_tokens = choosable_tokens(files.resolver),
                .threads = options.threads,
                .step_tokens = options.step_tokens,
                .memory = options.memory_share > 0 ? options.memory_share : options.memory,
                .cache_tokens = options.cache_tokens,
                .tier = choice.tier,
                .quantisation = choice.quantisation,
                .is_default_context = options.context == 0 && options.workload.empty(),
                .fp8_cache = choice.fp8_cache,
                .is_interactive = options.interactive} {}

  /// Where the caller left the context open, it is lowered to what fits.
  Device open(const Make& make, const UsualBatch& usual, int least_context = kLeastContext) const {
    for (int context = full_context_;;) {
      const BackendOptions options = options_for(context, usual);
      try {
        return {.backend = make(program_, options),
                .context = context,
                .longest = options.context,
                .sequences = std::min(batching(usual).sequences, options.max_batch)};
      } catch (const Error& error) {
        const auto* shortfall = dynamic_cast<const KvCacheShortfall*>(&error);
        if (wanted_.context > 0 || shortfall == nullptr || shortfall->fitting_context < least_context) throw;
        context = shortfall->fitting_context;
      }
    }
  }

  /// On the first GPU alone if it fits there, and otherwise as the choice allows.
  Device open_on_gpu(const DeviceChoice& choice, const PlacementRules& rules) const {
    if (!choice.list.empty()) return open_placed(find(rules), "");
    Site gpu = rules.gpus.front();
    gpu.layers = LayerCuts(program_).layers();
    const int expert_layers = count_expert_layers(program_);
    const Placement alone{.sites = {gpu},
                          .host_expert_layers = std::min(rules.host_expert_layers.value_or(0), expert_layers)};
    const auto open_alone = [&](int least_context) {
      if (alone.uses_host()) return open_placed(alone, "", least_context);
      const Make make = [&](const Program& program, const BackendOptions& options) {
        return cuda::make_backend(program, options_on(gpu, alone, options), choice.gpu);
      };
      return open(make, kGpuBatch, least_context);
    };
    const bool may_spread = choice.may_spread && !program_.has_encoder();
    if (!may_spread && (expert_layers == 0 || rules.host_expert_layers)) return open_alone(kLeastContext);
    try {
      return open_alone(std::max(kLeastUsefulContext, workload_.least_context()));
    } catch (const Error& error) {
      const auto* shortfall = dynamic_cast<const KvCacheShortfall*>(&error);
      if (shortfall == nullptr) throw;
      const Placement placement = find(may_spread ? spread(rules) : rules);
      const bool is_same = placement.sites.size() == 1 && placement.sites.front().gpu == gpu.gpu &&
                           placement.host_expert_layers == alone.host_expert_layers;
      return is_same ? open_alone(kLeastContext) : open_placed(placement, shortfall->advice);
    }
  }

  /// With the larger batch, since the placement decides which of the two it gets.
  Placement find(const PlacementRules& rules) const {
    const int usual = std::min(full_context_, std::max(kPlacedContext, workload_.least_context()));
    return find_placement(program_, rules, options_for(wanted_.context > 0 ? full_context_ : usual, kGpuBatch));
  }

 private:
  static int choosable_tokens(const RequestResolver& resolver) {
    return resolver.tokenizer ? std::min(static_cast<int>(resolver.tokenizer->id_count()), resolver.limits.vocabulary)
                              : 0;
  }

  Batching batching(const UsualBatch& usual) const {
    return wanted_.max_batch > 0 ? Batching{wanted_.max_batch, wanted_.max_batch} : workload_.batching(usual);
  }

  BackendOptions options_for(int context, const UsualBatch& usual) const {
    BackendOptions options = wanted_;
    options.context = context;
    return workload_.trim(options, batching(usual));
  }

  /// Adds the CPU, and the other GPUs unless there is a cap, which was meant for one.
  PlacementRules spread(PlacementRules rules) const {
    const LayerCuts cuts(program_);
    for (int gpu = 1; gpu < kMostGpus && wanted_.memory == 0 && cuts.can_cut(static_cast<int>(rules.gpus.size()));
         ++gpu) {
      if (!cuda::obstacle(gpu)) rules.gpus.push_back({.gpu = gpu});
    }
    rules.cpu.emplace();
    return rules;
  }

  Device open_placed(const Placement& placement, const std::string& advice, int least_context = kLeastContext) const {
    const Make make = [&](const Program& program, const BackendOptions& options) {
      return make_placed_backend(program, placement, options);
    };
    Device device = open(make, placement.uses_host() ? kCpuBatch : kGpuBatch, least_context);
    if (placement.has_cpu_layers())
      device.cpu_share = 1.0 * placement.sites.front().layers / LayerCuts(program_).layers();
    device.placement = flags_of(placement, program_);
    if (placement.uses_host())
      device.slow_part = describe_host_part(placement) + "; " + faster_setting(placement, advice);
    return device;
  }

  std::string describe_host_part(const Placement& placement) const {
    const int layers = LayerCuts(program_).layers();
    const int own = placement.has_cpu_layers() ? placement.sites.front().layers : 0;
    std::vector<std::string> parts;
    if (placement.has_cpu_layers())
      parts.push_back(own > 0 ? fmt::format("{} of {} layers", own, layers) : "the embedding");
    if (placement.host_expert_layers > 0) {
      parts.push_back(
          fmt::format("the experts of {} of {} layers", placement.host_expert_layers, count_expert_layers(program_)));
    }
    return fmt::format("the CPU has {}", fmt::join(parts, " and "));
  }

  /// `advice` is what would fit the GPU alone.
  std::string faster_setting(const Placement& placement, const std::string& advice) const {
    if (!advice.empty()) return "faster on the GPU alone, where " + advice;
    if (wanted_.quantisation != Quantisation::kInt4 && WeightFormats(program_, std::nullopt).names() == "none") {
      return "faster with --quantize int4";
    }
    return placement.sites.back().memory > 0 ? "faster with a higher --memory"
                                             : "faster with a lower --context or a smaller file";
  }

  const Program& program_;
  int full_context_;
  Workload workload_;
  BackendOptions wanted_;
};

}  // namespace

// A back end that is left no memory says what it needs, before it allocates any.
KvCacheShortfall measure_need(const ModelFiles& files, EngineOptions options) {
  DeviceChoice choice = choose_device(options);
  if (choice.kind == Kind::kAuto) choice.kind = cuda::obstacle(choice.gpu) ? Kind::kCpu : Kind::kCuda;
  choice.may_spread = false;
  choice.host_expert_layers = choice.host_expert_layers.value_or(0);
  options.memory_share = 1;
  try {
    open_device(files, choice, options);
  } catch (const Error& error) {
    if (const auto* need = dynamic_cast<const KvCacheShortfall*>(&error)) return *need;
  }
  return {};
}

bool fits_as_asked(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options) {
  const Placement placement = Opener(files, choice, options).find(placement_rules(choice, options));
  return placement.has_room && (!placement.has_cpu_layers() || !options.layers.empty()) &&
         (placement.host_expert_layers == 0 || choice.host_expert_layers);
}

Device open_device(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options) {
  const Opener opener(files, choice, options);
  if (choice.kind == Kind::kReference) return opener.open(reference::make_backend, kCpuBatch);
  if (choice.kind == Kind::kCpu) return opener.open(cpu::make_backend, kCpuBatch);
  if (choice.kind == Kind::kCuda) return opener.open_on_gpu(choice, placement_rules(choice, options));

  std::optional<std::string> obstacle = cuda::obstacle(choice.gpu);
  // Where the model fits on neither, the setting that would suit the GPU is the one that the user wants.
  std::string gpu_error;
  if (!obstacle) {
    try {
      return opener.open_on_gpu(choice, placement_rules(choice, options));
    } catch (const Error& error) {
      obstacle = error.what();
      gpu_error = "; not on the GPU: " + *obstacle;
    }
  }
  try {
    Device device = opener.open(cpu::make_backend, kCpuBatch);
    device.passed_over = std::move(*obstacle);
    return device;
  } catch (const InputError& error) {
    throw InputError(error.what() + gpu_error, error.param());
  } catch (const Error& error) {
    throw Error(error.what() + gpu_error);
  }
}

}  // namespace unspool
