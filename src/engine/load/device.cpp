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

  /// On the first GPU alone if it fits there, and otherwise as the rules allow.
  Device open_on_gpu(const PlacementRules& rules, bool may_spread) const {
    const Site& gpu = rules.gpus.front();
    const bool has_experts = count_expert_layers(program_) > 0;
    if (has_experts && rules.host_expert_layers > 0) return open_placed(may_spread ? spread(rules) : rules, "");
    may_spread = may_spread && !program_.has_encoder();
    const bool may_place = may_spread || (has_experts && !rules.host_expert_layers);
    const Make whole = [&](const Program& program, const BackendOptions& options) {
      return cuda::make_backend(program, options_on(gpu, {.sites = {gpu}}, options), gpu.gpu.value_or(0));
    };
    try {
      return open(whole, kGpuBatch, may_place ? kLeastUsefulContext : kLeastContext);
    } catch (const Error& error) {
      const auto* shortfall = dynamic_cast<const KvCacheShortfall*>(&error);
      if (!may_place || shortfall == nullptr) throw;
      const Placement placement = find(may_spread ? spread(rules) : rules);
      if (placement.sites.size() > 1 || placement.uses_host()) return open_placed(placement, shortfall->advice);
      return open(whole, kGpuBatch);
    }
  }

  Device open_placed(const PlacementRules& rules, const std::string& advice) const {
    return open_placed(find(rules), advice);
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

  /// With the larger batch, since the placement decides which of the two it gets.
  Placement find(const PlacementRules& rules) const {
    const int context = wanted_.is_default_context ? std::min(full_context_, kPlacedContext) : full_context_;
    return find_placement(program_, rules, options_for(context, kGpuBatch));
  }

  Device open_placed(const Placement& placement, const std::string& advice) const {
    const Make make = [&](const Program& program, const BackendOptions& options) {
      return make_placed_backend(program, placement, options);
    };
    Device device = open(make, placement.uses_host() ? kCpuBatch : kGpuBatch);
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

Device open_device(const ModelFiles& files, const DeviceChoice& choice, const EngineOptions& options) {
  const Opener opener(files, choice, options);
  if (choice.kind == Kind::kReference) return opener.open(reference::make_backend, kCpuBatch);
  if (choice.kind == Kind::kCpu) return opener.open(cpu::make_backend, kCpuBatch);
  if (!choice.list.empty()) return opener.open_placed(placement_rules(choice, options), "");
  if (choice.kind == Kind::kCuda) return opener.open_on_gpu(placement_rules(choice, options), /*may_spread=*/false);

  std::optional<std::string> obstacle = cuda::obstacle(choice.gpu);
  // Where the model fits on neither, the setting that would suit the GPU is the one that the user wants.
  std::string gpu_shortfall;
  if (!obstacle) {
    try {
      return opener.open_on_gpu(placement_rules(choice, options), /*may_spread=*/true);
    } catch (const Error& error) {
      obstacle = error.what();
      if (dynamic_cast<const KvCacheShortfall*>(&error) != nullptr) gpu_shortfall = "; not on the GPU: " + *obstacle;
    }
  }
  try {
    Device device = opener.open(cpu::make_backend, kCpuBatch);
    device.passed_over = std::move(*obstacle);
    return device;
  } catch (const InputError& error) {
    throw InputError(error.what() + gpu_shortfall, error.param());
  } catch (const Error& error) {
    throw Error(error.what() + gpu_shortfall);
  }
}

}  // namespace unspool
