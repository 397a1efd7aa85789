// Divides memory between several models. Those that pool load first, since what they need is fixed. Those that generate
// then share the rest for their KV caches.

#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cuda/cuda_backend.h"
#include "backend/kv_cache_budget.h"
#include "base/byte_size.h"
#include "base/fail.h"
#include "engine/load/pooling.h"

namespace unspool {
namespace {

struct Tenant {
  std::string name;
  LocalModel model;
  EngineOptions options;
  /// For a model that generates.
  std::optional<ModelFiles> files;
  KvCacheShortfall need;
  std::optional<Engine> engine;
};

/// Errors then say which model they are about.
template <class Work>
void on_behalf_of(const std::string& name, const Work& work) {
  const auto message = [&](std::string_view own) {
    return own.find(name) == std::string_view::npos ? fmt::format("{}: {}", name, own) : std::string(own);
  };
  try {
    work();
  } catch (const InputError& error) {
    throw InputError(message(error.what()), error.param());
  } catch (const Error& error) {
    throw Error(message(error.what()));
  }
}

void open_tenant(Tenant& tenant, const EngineOptions& shared) {
  EngineOptions& own = tenant.options = shared;
  own.context = 0;
  tenant.model = find_model(tenant.name, own);
  const int longest = tenant.model.task == Task::kGenerate
                          ? tenant.files.emplace(open_model(tenant.model, own)).model.program.max_context
                          : open_pooled_model(tenant.model, own).usual_context;
  if (shared.context < longest) own.context = shared.context;
  if (shared.callbacks.on_log) {
    own.callbacks.on_log = [log = shared.callbacks.on_log, name = tenant.name](std::string_view line) {
      log(fmt::format("{}: {}", name, line));
    };
  }
}

/// Returns what the engine took. A share of 0 is no limit.
std::size_t load_tenant(Tenant& tenant, std::size_t share) {
  tenant.options.memory_share = share;
  tenant.files.reset();
  std::size_t taken = 0;
  on_behalf_of(tenant.name, [&] {
    const EngineInfo& info = tenant.engine.emplace(tenant.model.path.native(), tenant.options).info();
    taken = info.weight_bytes + info.workspace_bytes + info.cache_bytes;
  });
  return taken;
}

/// The first one's part of `bytes`. Each gets a whole context if all can, and an even part of what then remains. Where
/// not even their weights fit, the first gets little beside its own, which leaves the last the most to be placed in. It
/// is 0 where its own do not fit.
std::size_t share_of_first(std::span<Tenant* const> waiting, std::size_t bytes) {
  constexpr std::size_t kModestPart = 8;
  std::size_t fixed = 0;
  std::size_t contexts = 0;
  for (const Tenant* tenant : waiting) {
    fixed += tenant->need.fixed_bytes;
    contexts += tenant->need.context_bytes;
  }
  const KvCacheShortfall& own = waiting.front()->need;
  if (bytes <= own.fixed_bytes || own.fixed_bytes == 0) return 0;
  if (bytes <= fixed) return own.fixed_bytes + std::min(own.context_bytes, (bytes - own.fixed_bytes) / kModestPart);
  if (bytes < fixed + contexts) return own.fixed_bytes + (bytes - fixed) / waiting.size();
  return own.fixed_bytes + own.context_bytes + (bytes - fixed - contexts) / waiting.size();
}

}  // namespace

std::vector<Engine> load_engines(std::span<const std::string> models, const EngineOptions& options) {
  std::vector<Engine> engines;
  if (models.size() == 1) {
    engines.emplace_back(models.front(), options);
    return engines;
  }
  const DeviceChoice choice = choose_device(options);
  if (!choice.list.empty()) refuse_param("device", "several models share one device, but device is {}", options.device);
  std::vector<Tenant> tenants(models.size());
  for (std::size_t i = 0; i < models.size(); ++i) {
    tenants[i].name = models[i];
    on_behalf_of(models[i], [&] { open_tenant(tenants[i], options); });
    const auto generates = [](const Tenant& tenant) { return tenant.files.has_value(); };
    if (!generates(tenants[i]) || std::ranges::any_of(std::span(tenants).first(i), generates)) {
      tenants[i].options.draft.clear();
    }
  }

  const bool has_gpu = choice.kind == DeviceChoice::Kind::kCuda ||
                       (choice.kind == DeviceChoice::Kind::kAuto && !cuda::obstacle(choice.gpu));
  const std::size_t driver = has_gpu && options.memory > 0 ? cuda::driver_bytes(choice.gpu) : 0;
  std::size_t taken = driver;
  // A model that has nothing left must fail, which a limit of 0 would not make it do.
  const auto allowed = [&] { return options.memory == 0 ? 0 : options.memory - std::min(taken, options.memory - 1); };
  std::vector<Tenant*> waiting;
  for (Tenant& tenant : tenants) {
    if (tenant.files) {
      waiting.push_back(&tenant);
    } else {
      taken += load_tenant(tenant, allowed());
    }
  }

  std::size_t room = 0;
  std::size_t fixed = taken;
  for (Tenant* tenant : waiting) {
    if (tenant->files) tenant->need = measure_need(*tenant->files, tenant->options);
    room = std::max(room, tenant->need.usable_bytes);
    fixed += tenant->need.fixed_bytes;
  }
  const bool may_place = has_gpu && (choice.may_spread || choice.host_expert_layers != 0);
  if (options.memory > 0 && fixed >= options.memory && !may_place) {
    refuse_param("memory", "the models' weights and workspaces need {} together, but {}", format_bytes(fixed - driver),
                 describe_memory_limit({.memory = options.memory, .driver_bytes = driver}));
  }
  if (options.memory > 0) room = std::min(room, allowed());
  // What a modest one does not take passes to the others.
  const auto size = fixed - taken < room ? &KvCacheShortfall::context_bytes : &KvCacheShortfall::fixed_bytes;
  std::ranges::stable_sort(waiting, {}, [&](const Tenant* tenant) { return tenant->need.*size; });
  for (std::span<Tenant* const> rest = waiting; !rest.empty(); rest = rest.subspan(1)) {
    // Without a share it takes the GPU if it fits there alone, and is otherwise placed as any model that does not fit.
    const std::size_t share = share_of_first(rest, room);
    const std::size_t bytes = load_tenant(*rest.front(), share > 0 ? share : allowed());
    taken += bytes;
    room -= std::min(room, bytes);
  }
  for (Tenant& tenant : tenants) {
    if (tenant.engine) engines.push_back(std::move(*tenant.engine));
  }
  return engines;
}

}  // namespace unspool
