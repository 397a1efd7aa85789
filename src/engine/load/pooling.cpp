#include "engine/load/pooling.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/system/host_limits.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/fail.h"
#include "checkpoint/random_tensors.h"
#include "checkpoint/weight_files.h"
#include "engine/load/weight_formats.h"
#include "program/weight_counts.h"

namespace unspool {
namespace {

struct PoolingDevice {
  std::unique_ptr<PoolingBackend> backend;
  int context = 0;
  /// Why the GPU was passed over, if it was.
  std::string passed_over;
};

/// Where the caller left the context open, it is halved until it fits.
template <class Make>
PoolingDevice open_pooling_with(const Make& make, const Program& program, BackendOptions wanted) {
  constexpr int kLeastTextTokens = 512;
  for (;; wanted.context /= 2) {
    try {
      return {make(program, wanted), wanted.context};
    } catch (const Error& error) {
      const bool may_lower = wanted.is_default_context && wanted.context / 2 >= kLeastTextTokens;
      if (!may_lower || dynamic_cast<const PoolingShortfall*>(&error) == nullptr) throw;
    }
  }
}

PoolingDevice open_pooling_device(const Program& program, const DeviceChoice& choice, const EngineOptions& given,
                                  const BackendOptions& wanted) {
  using enum DeviceChoice::Kind;
  const auto on_gpu = [&](const Program& each, const BackendOptions& options) {
    const Site site = placement_rules(choice, given).gpus.front();
    return cuda::make_pooling_backend(each, options_on(site, {.sites = {site}}, options), choice.gpu);
  };
  if (choice.kind == kReference) return open_pooling_with(reference::make_pooling_backend, program, wanted);
  if (choice.kind == kCuda) return open_pooling_with(on_gpu, program, wanted);
  std::optional<std::string> obstacle = choice.kind == kAuto ? cuda::obstacle(choice.gpu) : "";
  try {
    if (!obstacle) return open_pooling_with(on_gpu, program, wanted);
  } catch (const Error& error) {
    obstacle = error.what();
  }
  PoolingDevice device = open_pooling_with(cpu::make_pooling_backend, program, wanted);
  device.passed_over = std::move(*obstacle);
  return device;
}

std::string announce_pooling(const PoolingDevice& device, const EngineInfo& info, int wanted_context) {
  std::string line =
      fmt::format("device {} ({}), tier {}, {}", info.device, device.backend->info().detail, info.tier, info.dtype);
  if (info.quantize != "none") line += " quantised to " + info.quantize;
  if (info.context < wanted_context) {
    line += fmt::format("; context lowered from {} to {} to fit in memory", wanted_context, info.context);
  }
  return device.passed_over.empty() ? line : line + "; not on the GPU: " + device.passed_over;
}

}  // namespace

std::optional<Task> wanted_task(const EngineOptions& options) {
  for (const Task task : {Task::kGenerate, Task::kEmbed, Task::kRerank}) {
    if (options.task == name_of(task)) return task;
  }
  if (options.task != "auto")
    refuse_param("task", "task must be auto, generate, embed or rerank, not \"{}\"", options.task);
  return std::nullopt;
}

Task choose_task(const std::filesystem::path& folder, const Config& config, const EngineOptions& options) {
  const Task usual = usual_task(folder, config);
  const Task task = wanted_task(options).value_or(usual);
  if (task == usual || (!is_encoder(config) && task != Task::kRerank)) return task;
  refuse_param("model", "{}: this model cannot {}; `unspool {}` runs it", config.origin(), name_of(task),
               name_of(usual));
}

PooledFiles open_pooled_model(const LocalModel& model, const EngineOptions& options) {
  const bool is_folder = std::filesystem::is_directory(model.path);
  const Config config = read_model_config(is_folder ? model.path / "config.json" : model.path);
  const QuantisationConfig quantisation = read_quantisation_config(config);
  const auto build = [&](const TensorSource& tensors) {
    return build_pooled_model(model.path, config, tensors, model.task);
  };
  PooledFiles files{is_folder ? build(WeightFiles(model.path, quantisation))
                              : build(RandomTensors(config.declared_type(), quantisation))};
  const Program& program = files.model.program;
  if (options.context > program.max_context) {
    refuse_param("context", "context is {}, but the model takes at most {} tokens", options.context,
                 program.max_context);
  }
  const int stated = files.model.settings.max_tokens;
  files.usual_context = stated > 0 ? std::min(stated, program.max_context) : program.max_context;
  files.resolver = open_optional_tokenizer(model.path);
  return files;
}

std::unique_ptr<Pooler> start_pooler(const PooledFiles& files, const DeviceChoice& choice,
                                     const EngineOptions& options) {
  const Program& program = files.model.program;
  const BackendOptions wanted{.dtype = choice.dtype,
                              .context = options.context > 0 ? options.context : files.usual_context,
                              .max_batch = options.max_batch,
                              .threads = options.threads,
                              .step_tokens = options.step_tokens,
                              .memory = options.memory_share > 0 ? options.memory_share : options.memory,
                              .tier = choice.tier,
                              .quantisation = choice.quantisation,
                              .is_default_context = options.context == 0};
  PoolingDevice device = open_pooling_device(program, choice, options, wanted);
  const BackendInfo& backend = device.backend->info();
  const int width = program.values.back().width;
  const int kept = files.model.settings.kept_dimensions;
  EngineInfo info{.family = files.model.family,
                  .device = backend.device,
                  .tier = backend.tier,
                  .dtype = std::string(name_of(backend.dtype)),
                  .vocabulary = program.prompt_vocabulary(),
                  .context = device.context,
                  .max_batch = device.backend->capacity().texts,
                  .has_tokenizer = files.resolver.tokenizer.has_value(),
                  .weight_bytes = backend.weight_bytes,
                  .workspace_bytes = backend.workspace_bytes + backend.cache_bytes,
                  .prompt_vocabulary = program.prompt_vocabulary(),
                  .chunk_tokens = device.backend->capacity().best_tokens,
                  .quantize = WeightFormats(program, choice.quantisation).names(),
                  .active_weights = count_weights(program).active(),
                  .task = std::string(name_of(files.model.task)),
                  .dimensions = kept > 0 ? std::min(kept, width) : width};
  if (const auto& log = options.callbacks.on_log) {
    log(announce_pooling(device, info, wanted.context));
    if (!files.model.assumption.empty()) log(files.model.assumption);
  }
  TextEncoder encoder(files.model, files.resolver.tokenizer, device.context,
                      options.threads > 0 ? options.threads : cpu::usable_cores());
  auto pooler = std::make_unique<Pooler>(std::move(info), std::move(encoder), std::move(device.backend));
  if (options.interactive) pooler->warm_up();
  return pooler;
}

}  // namespace unspool
